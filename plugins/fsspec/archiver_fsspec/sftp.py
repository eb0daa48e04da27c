"""SFTP to the hosts in ~/.ssh/known_hosts only. By default, fsspec trusts whoever answers."""

import logging

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem

logging.getLogger("paramiko").addHandler(logging.NullHandler())


class KnownHostsFileSystem(SFTPFileSystem):  # type: ignore[misc]
    def _connect(self) -> None:
        self.client = paramiko.SSHClient()
        self.client.load_system_host_keys()
        self.client.connect(self.host, **self.ssh_kwargs)
        self.ftp = self.client.open_sftp()
