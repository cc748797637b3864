"""A one-node HDFS and YARN cluster on 127.0.0.1, from Hadoop's Maven artifacts."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from xml.etree import ElementTree

import psutil
from loopback import HOST, list_public_listeners, wait_for_port

from sparkvec.backends.spark.jvm import require_java

NAMENODE_PORT, RESOURCE_MANAGER_WEB_PORT = 18020, 18088
NAMENODE_CLASS = "org.apache.hadoop.hdfs.server.namenode.NameNode"
SERVER_PORTS = {
    NAMENODE_CLASS: NAMENODE_PORT,
    "org.apache.hadoop.hdfs.server.datanode.DataNode": 18867,
    "org.apache.hadoop.yarn.server.resourcemanager.ResourceManager": RESOURCE_MANAGER_WEB_PORT,
    "org.apache.hadoop.yarn.server.nodemanager.NodeManager": 18042,
}
LOG_CONFIG = """
log4j.rootLogger=WARN,console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.layout=org.apache.log4j.SimpleLayout
"""


def build_site_settings(directory, memory_mib):
    resource_manager_ports = {"": 18032, "scheduler.": 18030, "resource-tracker.": 18031, "admin.": 18033}
    resource_manager_ports["webapp."] = RESOURCE_MANAGER_WEB_PORT
    return {
        "core-site": {"fs.defaultFS": f"hdfs://{HOST}:{NAMENODE_PORT}", "hadoop.tmp.dir": directory / "data"},
        "hdfs-site": {
            "dfs.replication": 1,
            "dfs.namenode.http-address": f"{HOST}:18870",
            "dfs.datanode.hostname": HOST,
            "dfs.datanode.address": f"{HOST}:18866",
            "dfs.datanode.ipc.address": f"{HOST}:18867",
            "dfs.datanode.http.address": f"{HOST}:18864",
        },
        "yarn-site": {
            **{
                f"yarn.resourcemanager.{name}address": f"{HOST}:{port}" for name, port in resource_manager_ports.items()
            },
            "yarn.resourcemanager.hostname": HOST,
            "yarn.nodemanager.hostname": HOST,
            "yarn.nodemanager.address": f"{HOST}:18041",
            "yarn.nodemanager.localizer.address": f"{HOST}:18040",
            "yarn.nodemanager.webapp.address": f"{HOST}:18042",
            "yarn.nodemanager.resource.memory-mb": memory_mib,
            "yarn.nodemanager.vmem-check-enabled": "false",  # the limit on resident memory stays enforced
            "yarn.nodemanager.log-dirs": directory / "container-logs",
            "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage": 99,
            "yarn.nodemanager.env-whitelist": "JAVA_HOME,HADOOP_CONF_DIR,PATH,LANG,SPARK_LOCAL_IP",
            "yarn.nodemanager.user-home-dir": directory / "home",
            "yarn.scheduler.minimum-allocation-mb": 256,
            "yarn.scheduler.maximum-allocation-vcores": 8,
        },
        "capacity-scheduler": {
            "yarn.scheduler.capacity.root.queues": "default",
            "yarn.scheduler.capacity.root.default.capacity": 100,
            "yarn.scheduler.capacity.maximum-am-resource-percent": 0.5,
        },
    }


def write_site_file(path, settings):
    configuration = ElementTree.Element("configuration")
    for name, value in settings.items():
        setting = ElementTree.SubElement(configuration, "property")
        ElementTree.SubElement(setting, "name").text = name
        ElementTree.SubElement(setting, "value").text = str(value)
    ElementTree.ElementTree(configuration).write(path)


def stop_process_tree(process):
    """Containers have their own process groups, so they outlive a NodeManager that is killed."""
    processes = [process, *process.children(recursive=True)] if process.is_running() else []
    for member in processes:
        with suppress(psutil.Error):
            member.kill()
    psutil.wait_procs(processes, timeout=10)


@contextmanager
def start_hadoop(directory, memory_mib):
    """Start the servers with their files and logs in `directory`, and set HADOOP_CONF_DIR in this process."""
    jars, conf_directory = directory / "jars", directory / "conf"
    maven = ["mvn", "--quiet", "--batch-mode", "--file", Path(__file__).with_name("hadoop") / "pom.xml"]
    subprocess.run([*maven, "dependency:copy-dependencies", f"-DoutputDirectory={jars}"], check=True)
    conf_directory.mkdir()
    for name, settings in build_site_settings(directory, memory_mib).items():
        write_site_file(conf_directory / f"{name}.xml", settings)
    (conf_directory / "log4j.properties").write_text(LOG_CONFIG)
    for name in ("hdfs", "datanode"):  # the servers require the directories of their web pages, which no jar contains
        (jars / "webapps" / name).mkdir(parents=True)
    os.environ.update(HADOOP_CONF_DIR=str(conf_directory), SPARK_LOCAL_IP=HOST)

    executable = Path(require_java()).resolve()
    os.environ["JAVA_HOME"] = str(executable.parents[1])  # a container's launch script needs it
    java = [executable, "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    java += ["--add-opens=java.base/java.lang=ALL-UNNAMED", "-cp", f"{conf_directory}:{jars}:{jars}/*"]
    with ExitStack() as stack:
        log = stack.enter_context(open(directory / "servers.log", "w"))
        options = {"cwd": directory, "stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        subprocess.run([*java, NAMENODE_CLASS, "-format"], check=True, **options)
        for server_class, port in SERVER_PORTS.items():
            stack.callback(stop_process_tree, server := psutil.Popen([*java, server_class], **options))
            wait_for_port(port, server)
        if addresses := list_public_listeners():
            sys.exit(f"A server listens outside loopback: {addresses}")
        yield
