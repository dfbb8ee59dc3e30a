"""Changing the code and tables of a library that this process has loaded."""

from cffi import FFI

ffi = FFI()
ffi.cdef("int VirtualProtect(void *address, size_t size, uint32_t protection, uint32_t *previous);")
_kernel32 = ffi.dlopen("kernel32.dll")
_PAGE_EXECUTE_READWRITE = 0x40


def writable(address, size):
    assert _kernel32.VirtualProtect(address, size, _PAGE_EXECUTE_READWRITE, ffi.new("uint32_t *"))
    return ffi.buffer(ffi.cast("char *", address), size)


def address_bytes(pointer):
    return int(ffi.cast("uintptr_t", pointer)).to_bytes(8, "little")
