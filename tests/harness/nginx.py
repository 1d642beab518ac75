"""Runs deploy/nginx/nginx.conf natively, with only its addresses and paths changed."""

import grp
import shutil
import tempfile
from pathlib import Path
from signal import Signals

from tallyhook.local import binaries
from tallyhook.local.processes import HOST, Child, free_port, is_listening

CONFIG = Path(__file__).parents[2] / "deploy" / "nginx" / "nginx.conf"


class Nginx:
    """The load balancer in front of two ingress ports. It can be started again on the same port."""

    def __init__(self, folder, ingress_ports, port=None):
        self.port = port or free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.log = Path(folder) / "nginx.log"
        self.child = None
        self._ingress_ports = ingress_ports
        self._scratch = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self.stop()
        # Not under `folder`: root's nginx workers run as nobody, who may be unable to reach it.
        self._scratch = Path(tempfile.mkdtemp(prefix="tallyhook-nginx-"))
        self._scratch.chmod(0o755)
        config = self._scratch / "nginx.conf"
        config.write_text(self._localised())
        directives = "daemon off;"
        if user := binaries.unprivileged():
            directives += f" user nobody {grp.getgrgid(user['group']).gr_name};"
        command = [binaries.program("nginx"), "-p", self._scratch, "-c", config, "-e", "stderr", "-g", directives]
        self.child = Child("nginx", command, self.log, stop_signal=Signals.SIGQUIT)
        self.child.wait_until(lambda: is_listening(self.port))

    def stop(self):
        if self.child:
            self.child.stop()
            shutil.rmtree(self._scratch)
            self.child = None

    def _localised(self):
        first, second = self._ingress_ports
        text = CONFIG.read_text()
        for deployed, local in {
            " /tmp/": f" {self._scratch}/",
            "listen 8080": f"listen {HOST}:{self.port}",
            "ingress-1:8000": f"{HOST}:{first}",
            "ingress-2:8000": f"{HOST}:{second}",
        }.items():
            assert deployed in text, f"{CONFIG} no longer says {deployed!r}"
            text = text.replace(deployed, local)
        return text
