"""A mock of Google Cloud Storage, on the port in its first argument."""

import json
import signal
import sys
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tests.storage.servers import run_http_server


class GcsMock:
    """The part of the JSON API that Arrow uses, for one bucket."""

    def __init__(self):
        self._objects = {}
        self._uploads = {}

    def _describe_object(self, name, content):
        return {"bucket": "bucket", "name": name, "size": len(content), "timeCreated": "2020-01-01T00:00:00Z"}

    def _store_object(self, name, content):
        self._objects[name] = content
        return self._describe_object(name, content)

    def _list_objects(self, prefix, delimiter):
        """With a delimiter, GCS returns deeper objects only as `prefixes`, which Arrow ignores."""
        return [
            self._describe_object(name, content)
            for name, content in sorted(self._objects.items())
            if name.startswith(prefix) and not (delimiter and delimiter in name.removeprefix(prefix))
        ]

    def handle_request(self, method, path, headers, body):
        url = urlsplit(path)
        query = dict(parse_qsl(url.query))
        match method, list(map(unquote, url.path.partition("/b/bucket")[2].split("/")[1:])):
            case "GET", []:
                resource = {"name": "bucket"}
            case "GET", ["o"]:
                resource = {"items": self._list_objects(query.get("prefix", ""), query.get("delimiter"))}
            case "POST", ["o"]:
                name = query.get("name") or json.loads(body)["name"]
                self._uploads[name] = b""
                return 200, b"", {"Location": f"http://{headers['Host']}/b/bucket/upload?{urlencode({'name': name})}"}
            case "PUT", ["upload"]:
                self._uploads[query["name"]] += body
                if headers["Content-Range"].endswith("/*"):
                    return 308, b"", {"Range": f"bytes=0-{len(self._uploads[query['name']]) - 1}"}
                resource = self._store_object(query["name"], self._uploads.pop(query["name"]))
            case _, ["o", name, *_] if name not in self._objects:
                return 404, b"{}", {}
            case "POST", ["o", name, "rewriteTo", *_, target]:
                resource = {"done": True, "resource": self._store_object(target, self._objects[name])}
            case "DELETE", ["o", name]:
                del self._objects[name]
                return 204, b"", {}
            case "GET", ["o", name] if query.get("alt") == "media":
                first, _, last = headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
                return 200, self._objects[name][int(first) : int(last) + 1 if last else None], {}
            case "GET", ["o", name]:
                resource = self._describe_object(name, self._objects[name])
        return 200, json.dumps(resource).encode(), {}


if __name__ == "__main__":
    with run_http_server(GcsMock().handle_request, int(sys.argv[1])):
        signal.pause()
