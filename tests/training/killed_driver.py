"""Run `sparkvec ARGUMENTS`, and send it SIGKILL at the COUNT-th event of a NAME: killed_driver.py NAME COUNT ARGUMENTS

NAME is a task function, which is killed after its first call, or the file or directory that is the target of a move.
"""

import os
import signal
import sys

from sparkvec.backends.in_process import InProcessBackend
from sparkvec.cli import main
from sparkvec.storage.paths import StoragePath

event_name, remaining_count = sys.argv[1], int(sys.argv[2])
original_map_tasks, original_move_to = InProcessBackend.map_tasks, StoragePath.move_to


def should_inject_failure(name):
    global remaining_count
    remaining_count -= name == event_name
    return name == event_name and remaining_count == 0


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


def map_tasks_or_kill(self, function, task_arguments, thread_count=1):
    if should_inject_failure(getattr(function, "func", function).__name__):
        original_map_tasks(self, function, task_arguments[:1], thread_count)
        kill_process()
    return original_map_tasks(self, function, task_arguments, thread_count)


def move_or_kill(self, target):
    if should_inject_failure(target.name) or should_inject_failure(target.parent.name):
        kill_process()
    original_move_to(self, target)


InProcessBackend.map_tasks, StoragePath.move_to = map_tasks_or_kill, move_or_kill
main(sys.argv[3:])
