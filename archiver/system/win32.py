"""The calls of the Windows API that Python does not offer."""

import sys

assert sys.platform == "win32"

import ctypes
from ctypes import byref, c_int64, c_void_p
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPWSTR
from functools import cache

kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
kernel32.CreateFileW.restype = kernel32.GetCurrentProcess.restype = HANDLE
_advapi32 = ctypes.WinDLL("advapi32", use_last_error=True)
_last_status = ctypes.WinDLL("ntdll").RtlGetLastNtStatus
_last_status.restype = DWORD

READ, WRITE, READ_ATTRIBUTES = 0x8000_0000, 0x4000_0000, 0x80
CREATE_NEW, OPEN_EXISTING, OPEN_ALWAYS = 1, 3, 4

_SHARE_READ_WRITE_AND_DELETE = 7
_ALLOW_FOLDERS = 0x0200_0000
_INVALID_HANDLE = HANDLE(-1).value
_FILE_NOT_FOUND, _LOCK_VIOLATION = 2, 33
_STATUS_DELETE_PENDING = 0xC000_0056
_LOCK_AT_ONCE, _LOCK_EXCLUSIVELY = 1, 2
_TOKEN_QUERY, _TOKEN_USER = 8, 1
_TICKS_BEFORE_1970 = 116_444_736_000_000_000


class _SecurityAttributes(ctypes.Structure):
    """SECURITY_ATTRIBUTES"""

    _fields_ = (("size", DWORD), ("descriptor", c_void_p), ("inherit", BOOL))


class _Overlapped(ctypes.Structure):
    """OVERLAPPED"""

    _fields_ = (("internal", c_void_p * 2), ("offset", c_int64), ("event", HANDLE))


def _last_error(path: str | None = None, code: int | None = None) -> OSError:
    code = code or ctypes.get_last_error()
    return OSError(0, ctypes.FormatError(code).rstrip("."), path, code)


def _check(succeeded: int, path: str | None = None) -> None:
    if not succeeded:
        raise _last_error(path)


@cache
def _private() -> object:
    """Return an access list of this user, the administrators and the system, and nobody else."""
    token, user, size = HANDLE(), (c_void_p * 32)(), DWORD()
    process = HANDLE(kernel32.GetCurrentProcess())
    _check(_advapi32.OpenProcessToken(process, _TOKEN_QUERY, byref(token)))
    _check(
        _advapi32.GetTokenInformation(token, _TOKEN_USER, user, ctypes.sizeof(user), byref(size))
    )
    kernel32.CloseHandle(token)
    user_id, descriptor = LPWSTR(), c_void_p()
    _check(_advapi32.ConvertSidToStringSidW(c_void_p(user[0]), byref(user_id)))
    rules = "D:P" + "".join(f"(A;OICI;FA;;;{who})" for who in (user_id.value, "BA", "SY"))
    parse = _advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW
    _check(parse(rules, 1, byref(descriptor), None))
    return byref(_SecurityAttributes(ctypes.sizeof(_SecurityAttributes), descriptor, False))


def create_file(path: str, access: int, disposition: int, *, private: bool = False) -> int:
    """Return a handle that lets others read, write, rename and delete the file meanwhile."""
    security = _private() if private else None
    handle: int = kernel32.CreateFileW(
        path,
        DWORD(access),
        _SHARE_READ_WRITE_AND_DELETE,
        security,
        disposition,
        _ALLOW_FOLDERS,
        None,
    )
    if handle == _INVALID_HANDLE:
        # On some drives a deleted file keeps its name until its last handle is closed.
        is_deleted = _last_status() == _STATUS_DELETE_PENDING
        raise _last_error(path, _FILE_NOT_FOUND if is_deleted else None)
    return handle


def create_directory(path: str, *, private: bool) -> None:
    _check(kernel32.CreateDirectoryW(path, _private() if private else None), path)


def lock_byte(handle: int, offset: int, *, shared: bool, wait: bool) -> bool:
    flags = (0 if shared else _LOCK_EXCLUSIVELY) | (0 if wait else _LOCK_AT_ONCE)
    if kernel32.LockFileEx(HANDLE(handle), flags, 0, 1, 0, byref(_Overlapped(offset=offset))):
        return True
    if ctypes.get_last_error() != _LOCK_VIOLATION:
        raise _last_error()
    return False


def change_time_ns(handle: int) -> int:
    basic_info = (c_int64 * 5)()  # the times of creation, access, write and change come first
    size = ctypes.sizeof(basic_info)
    _check(kernel32.GetFileInformationByHandleEx(HANDLE(handle), 0, basic_info, size))
    return int(basic_info[3] - _TICKS_BEFORE_1970) * 100


def short_path(path: str) -> str:
    """Return a path in 8.3 names, or as it is on a drive that has none."""
    buffer = ctypes.create_unicode_buffer(32_768)
    return buffer.value if kernel32.GetShortPathNameW(path, buffer, len(buffer)) else path


def console_mode(handle: int) -> int | None:
    """Return None if the handle is not a console's."""
    mode = DWORD()
    return mode.value if kernel32.GetConsoleMode(HANDLE(handle), byref(mode)) else None


def set_console_mode(handle: int, mode: int) -> None:
    kernel32.SetConsoleMode(HANDLE(handle), mode)


def set_priority(priority_class: int) -> None:
    kernel32.SetPriorityClass(HANDLE(kernel32.GetCurrentProcess()), priority_class)
