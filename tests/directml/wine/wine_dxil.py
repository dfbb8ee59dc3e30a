"""Lets Wine translate DXIL, the form in which DirectML has many of its shaders.

Wine 10's vkd3d has a translator for it, but its Direct3D 12 looks only for the older bytecode in a
shader's container. So the DXIL section is shown to it under that bytecode's tag, and the shader's
true type is put back before the translator sees it. No shader is changed.
"""

import threading

from wine_memory import address_bytes, ffi, writable

# As far as they are needed, from vkd3d_shader.h.
ffi.cdef("""
    typedef struct { const char *bytes; size_t size; } code;
    typedef struct { char tag[4]; code data; } section;
    typedef struct { int header[6]; size_t size; unsigned count; section *sections; } container;
    typedef struct { int type; void *next; code source; int source_type; } request;
    int vkd3d_shader_parse_dxbc(const code *, uint32_t flags, container *, char **messages);
    void vkd3d_shader_free_dxbc(container *);
    int vkd3d_shader_scan(request *, char **messages);
    int vkd3d_shader_compile(request *, code *result, char **messages);
""")
_vkd3d = ffi.dlopen("wined3d.dll")
_SOURCE_BYTECODE, _SOURCE_DXIL = 1, 4
_lock = threading.Lock()
# For each function, its first bytes, what they were, and the jump that replaces them.
_entries = []
_callbacks = []


def _dxil_sections(container):
    return [x for x in container.sections[0 : container.count] if ffi.string(x.tag) == b"DXIL"]


def _parse(source, flags, container, messages):
    status = _vkd3d.vkd3d_shader_parse_dxbc(source, flags, container, messages)
    for section in _dxil_sections(container) if status >= 0 else ():
        section.tag = b"SHEX"
    return status


def _typed(request):
    container, source = ffi.new("container *"), ffi.addressof(request.source)
    is_container = request.source_type == _SOURCE_BYTECODE
    if is_container and _vkd3d.vkd3d_shader_parse_dxbc(source, 0, container, ffi.NULL) >= 0:
        if _dxil_sections(container):
            request.source_type = _SOURCE_DXIL
        _vkd3d.vkd3d_shader_free_dxbc(container)
    return request


def _divert(function, replacement):
    """While `replacement` runs, all of vkd3d's functions are their own selves again."""

    @ffi.callback(ffi.typeof(function), error=-1)
    def callback(*arguments):
        with _lock:
            for entry, original, _ in _entries:
                entry[:] = original
            try:
                return replacement(*arguments)
            finally:
                for entry, _, jump in _entries:
                    entry[:] = jump

    # mov rax, callback; jmp rax
    jump = b"\x48\xb8" + address_bytes(callback) + b"\xff\xe0"
    entry = writable(function, len(jump))
    _entries.append((entry, entry[:], jump))
    _callbacks.append(callback)
    entry[:] = jump


def enable():
    _divert(_vkd3d.vkd3d_shader_parse_dxbc, _parse)
    for function in (_vkd3d.vkd3d_shader_scan, _vkd3d.vkd3d_shader_compile):
        _divert(function, lambda request, *rest, call=function: call(_typed(request), *rest))
