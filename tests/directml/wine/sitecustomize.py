"""Fills the gaps in Wine's Direct3D 12 that stop DirectML. Python imports this as it starts."""

from uuid import UUID

from cffi import FFI

ffi = FFI()
ffi.cdef("""
    int D3D12CreateDevice(void *adapter, int level, const char *iid, void ****device);
    int VirtualProtect(void *address, size_t size, uint32_t protection, uint32_t *previous);
""")
FEATURE_LEVEL_11_0, PAGE_READWRITE = 0xB000, 4
ID3D12_DEVICE5 = UUID("8b4f173b-2fea-4b80-8f58-4307191ab95d").bytes_le
# Places in its table of methods, which all devices share.
ENUMERATE_META_COMMANDS = 59

d3d12, kernel32 = ffi.dlopen("d3d12.dll"), ffi.dlopen("kernel32.dll")
device = ffi.new("void ****")
assert d3d12.D3D12CreateDevice(ffi.NULL, FEATURE_LEVEL_11_0, ID3D12_DEVICE5, device) == 0
methods = device[0][0]


def replace(place, callback):
    assert kernel32.VirtualProtect(methods + place, 8, PAGE_READWRITE, ffi.new("uint32_t *"))
    methods[place] = callback


@ffi.callback("int(void *, uint32_t *, void *)")
def no_meta_commands(device, count, descriptions):
    """Wine answers E_NOTIMPL, for which DirectML refuses the device."""
    count[0] = 0
    return 0


replace(ENUMERATE_META_COMMANDS, no_meta_commands)
