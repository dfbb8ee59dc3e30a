"""Lets Wine run DXIL, the form in which DirectML has many of its shaders.

Wine 10 is built without a translator for it, and looks only for the older bytecode in a shader's
container. So the DXIL section is shown to it under that bytecode's tag, and its calls to scan and
translate such a shader go to a newer vkd3d, through translator.c. No shader is changed.
"""

import threading

from wine_memory import address_bytes, ffi, writable

# As far as they are needed, from vkd3d_shader.h.
ffi.cdef("""
    typedef struct { const char *bytes; size_t size; } code;
    typedef struct { char tag[4]; code data; } section;
    typedef struct { int header[6]; size_t size; unsigned count; section *sections; } container;
    typedef struct { int type; struct link *next; code source; int source_type; } request;
    typedef struct link { int type; struct link *next; char *items; unsigned count; } link;
    void *malloc(size_t);
    int vkd3d_shader_parse_dxbc(const code *, uint32_t flags, container *, char **messages);
    void vkd3d_shader_free_dxbc(container *);
    int vkd3d_shader_scan(request *, char **messages);
    int vkd3d_shader_compile(request *, code *result, char **messages);
""")
_vkd3d = ffi.dlopen("wined3d.dll")
_runtime = ffi.dlopen("ucrtbase.dll")
_newer = ffi.cast("int (**)(const char *, void *, void *, void *)", 0x510000000000)[0]
_SOURCE_BYTECODE, _SOURCE_DXIL = 1, 4
_DESCRIPTORS, _DESCRIPTOR_BYTES = 2, 28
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


def _retyped_as_dxil(request):
    container, source = ffi.new("container *"), ffi.addressof(request.source)
    is_container = request.source_type == _SOURCE_BYTECODE
    if is_container and _vkd3d.vkd3d_shader_parse_dxbc(source, 0, container, ffi.NULL) >= 0:
        if _dxil_sections(container):
            request.source_type = _SOURCE_DXIL
        _vkd3d.vkd3d_shader_free_dxbc(container)
    return request.source_type == _SOURCE_DXIL


def _copy(pointer, size):
    """On the heap that Wine will return it to. The original is never freed."""
    copy = _runtime.malloc(size)
    ffi.memmove(copy, pointer, size)
    return copy


def _scan(request, messages):
    if not _retyped_as_dxil(request):
        return _vkd3d.vkd3d_shader_scan(request, messages)
    status, link = _newer(b"vkd3d_shader_scan", request, ffi.NULL, ffi.NULL), request.next
    while status >= 0 and link:
        if link.type == _DESCRIPTORS:
            link.items = _copy(link.items, link.count * _DESCRIPTOR_BYTES)
        link = link.next
    return status


def _compile(request, result, messages):
    if not _retyped_as_dxil(request):
        return _vkd3d.vkd3d_shader_compile(request, result, messages)
    if (status := _newer(b"vkd3d_shader_compile", request, result, ffi.NULL)) >= 0:
        result.bytes = _copy(result.bytes, result.size)
    return status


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
    _divert(_vkd3d.vkd3d_shader_scan, _scan)
    _divert(_vkd3d.vkd3d_shader_compile, _compile)
