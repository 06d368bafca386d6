"""An iSCSI initiator: Debian's libiscsi7, which is also QEMU's."""

import ctypes
from collections.abc import Mapping
from ctypes import c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any, Self

from interop.harness.install import SetupError

BLOCK_BYTES = 512

_NORMAL_SESSION = 2
_REGISTER, _RESERVE, _WRITE_EXCLUSIVE = 0, 1, 1
_TIMEOUT_SECONDS = 20
# Protection, caching and group: the arguments that READ(10) and WRITE(10) end with.
_NO_OPTIONS = (0, 0, 0, 0, 0)


class IscsiError(Exception):
    pass


class _Buffer(ctypes.Structure):
    _fields_ = (("base", c_void_p), ("length", c_size_t))


class _Extent(ctypes.Structure):
    _fields_ = (("block", c_uint64), ("count", c_uint32))


class _Keys(ctypes.Structure):
    _fields_ = (("current", c_uint64), ("new", c_uint64), ("flags", c_uint64))


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libiscsi.so.7")
    except OSError as error:
        raise SetupError(f"{error}; interop/README.md lists what is needed") from None
    library.iscsi_create_context.restype = c_void_p
    library.iscsi_get_error.restype = c_char_p
    # A task begins with its status.
    for command in "write10", "read10_iov", "unmap", "persistent_reserve_out":
        getattr(library, f"iscsi_{command}_sync").restype = ctypes.POINTER(c_int)
    return library


class Session:
    """Logs in with what an attachment's `connection_info` says."""

    def __init__(self, info: Mapping[str, Any]) -> None:
        self._lun = info["target_lun"]
        initiator = info.get("initiator", "iqn.2030-01.test:initiator")
        self._context = c_void_p(_library().iscsi_create_context(initiator.encode()))
        self._call("set_targetname", info["target_iqn"].encode())
        self._call("set_session_type", _NORMAL_SESSION)
        self._call("set_noautoreconnect", 1)
        self._call("set_timeout", _TIMEOUT_SECONDS)
        if info["auth_method"] == "CHAP":
            login = (info[key].encode() for key in ("auth_username", "auth_password"))
            self._call("set_initiator_username_pwd", *login)
        if self._call("full_connect_sync", info["target_portal"].encode(), self._lun):
            raise self._error()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._call("destroy_context")

    def write(self, block: int, data: bytes) -> None:
        self._transfer("write10_sync", block, data, len(data), BLOCK_BYTES, *_NO_OPTIONS)

    def read(self, block: int, length: int) -> bytes:
        data = ctypes.create_string_buffer(b"\xff" * length, length)
        buffer = ctypes.byref(_Buffer(ctypes.addressof(data), length))
        self._transfer("read10_iov_sync", block, length, BLOCK_BYTES, *_NO_OPTIONS, buffer, 1)
        return data.raw

    def discard(self, block: int, length: int) -> None:
        self._transfer("unmap_sync", 0, 0, ctypes.byref(_Extent(block, length // BLOCK_BYTES)), 1)

    def reserve(self) -> None:
        """Takes a persistent reservation that lets nobody else write."""
        for action, keys in (_REGISTER, _Keys(0, 1)), (_RESERVE, _Keys(1, 0)):
            arguments = (action, 0, _WRITE_EXCLUSIVE, ctypes.byref(keys))
            self._transfer("persistent_reserve_out_sync", *arguments)

    def _transfer(self, command: str, *arguments: object) -> None:
        task = self._call(command, self._lun, *arguments)
        if not task or task[0] != 0:
            raise self._error()
        _library().scsi_free_scsi_task(task)

    def _call(self, function: str, *arguments: object) -> Any:
        return getattr(_library(), f"iscsi_{function}")(self._context, *arguments)

    def _error(self) -> IscsiError:
        return IscsiError(self._call("get_error").decode())
