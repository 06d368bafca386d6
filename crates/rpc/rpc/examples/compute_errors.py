"""The exceptions of the `compute` example, for compute_client.py."""


class OutOfMemory(Exception):
    def __init__(self, message: str, host: str, free_mib: int) -> None:
        super().__init__(message)
        self.host = host
        self.free_mib = free_mib
