"""Wine answers E_NOTIMPL when asked for a device's metacommands, so DirectML refuses the device."""

from uuid import UUID

from wine_memory import address_bytes, ffi, writable

ffi.cdef("int D3D12CreateDevice(void *adapter, int level, const char *iid, void ****device);")
_d3d12 = ffi.dlopen("d3d12.dll")
_FEATURE_LEVEL_11_0 = 0xB000
_ID3D12_DEVICE5 = UUID("8b4f173b-2fea-4b80-8f58-4307191ab95d").bytes_le
# Its place in the table of methods, which all devices share.
_ENUMERATE_META_COMMANDS = 59


@ffi.callback("int(void *, uint32_t *, void *)")
def _enumerate(device, count, descriptions):
    count[0] = 0
    return 0


def answer_none():
    device = ffi.new("void ****")
    assert _d3d12.D3D12CreateDevice(ffi.NULL, _FEATURE_LEVEL_11_0, _ID3D12_DEVICE5, device) == 0
    writable(device[0][0] + _ENUMERATE_META_COMMANDS, 8)[:] = address_bytes(_enumerate)
