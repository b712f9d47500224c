"""Runs Orthanc inside a network namespace, and answers each line of [address, file to post] with a line of JSON."""

import http.client
import json
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

PORT = 8042


def request(address, file=None):
    with closing(http.client.HTTPConnection("127.0.0.1", PORT, timeout=30)) as connection:
        connection.request("POST" if file else "GET", address, file and Path(file).read_bytes())
        return json.load(connection.getresponse())


def relay(ip, orthanc, folder):
    subprocess.run([ip, "link", "set", "lo", "up"], check=True)
    settings = {"HttpPort": PORT, "DicomServerEnabled": False, "StorageDirectory": folder, "SyncStorageArea": False}
    (configuration := Path(folder, "orthanc.json")).write_text(json.dumps(settings | {"KeepAlive": False}))
    with subprocess.Popen([orthanc, configuration], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(300):
                with suppress(ConnectionError):
                    request("/system")
                    break
                time.sleep(0.1)
            for line in sys.stdin:
                print(json.dumps(request(*json.loads(line))), flush=True)
        finally:
            server.kill()


if __name__ == "__main__":
    relay(*sys.argv[1:])
