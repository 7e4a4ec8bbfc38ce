def _native_binary(spirv: bytes, uuid: bytes) -> bytes:
    """Compiles SPIR-V on the Level Zero device that has this UUID."""
    import contextlib
    import ctypes
    import struct

    ze = ctypes.CDLL("libze_loader.so.1")
    handle, ref = ctypes.c_void_p, ctypes.byref

    def call(name: str, *arguments: object) -> None:
        if status := getattr(ze, name)(*arguments):
            raise RuntimeError(f"{name} failed with status {status:#x}")

    def tagged(stype: int, layout: str, *members: int) -> ctypes.Array[ctypes.c_char]:
        # Longer than any structure here, so that the driver can fill in the rest.
        packed = struct.pack("IP" + layout, stype, 0, *members)
        return ctypes.create_string_buffer(packed, 512)

    def find_device() -> tuple[ctypes.c_void_p, ctypes.c_void_p]:
        count, drivers = ctypes.c_uint32(64), (handle * 64)()
        if hasattr(ze, "zeInitDrivers"):
            gpus = tagged(0x20021, "I", 1)
            call("zeInitDrivers", ref(count), drivers, gpus)
        else:
            call("zeInit", 1)
            call("zeDriverGet", ref(count), drivers)
        for driver in map(handle, drivers[: count.value]):
            count, devices = ctypes.c_uint32(64), (handle * 64)()
            call("zeDeviceGet", driver, ref(count), devices)
            for device in map(handle, devices[: count.value]):
                properties = tagged(0x3, "")
                call("zeDeviceGetProperties", device, properties)
                if properties.raw[96:112] == uuid:
                    return driver, device
        raise RuntimeError(f"no Level Zero device has the UUID {uuid.hex()}")

    driver, device = find_device()
    context, module, size = handle(), handle(), ctypes.c_size_t()
    source = ctypes.create_string_buffer(spirv)
    flags = ctypes.create_string_buffer(b"-cl-fp32-correctly-rounded-divide-sqrt")
    with contextlib.ExitStack() as cleanup:
        call("zeContextCreate", driver, tagged(0xD, ""), ref(context))
        cleanup.callback(ze.zeContextDestroy, context)
        addresses = map(ctypes.addressof, (source, flags))
        description = tagged(0x1B, "INPP", 0, len(spirv), *addresses)
        call("zeModuleCreate", context, device, description, ref(module), None)
        cleanup.callback(ze.zeModuleDestroy, module)
        call("zeModuleGetNativeBinary", module, ref(size), None)
        binary = ctypes.create_string_buffer(size.value)
        call("zeModuleGetNativeBinary", module, ref(size), binary)
        return binary.raw
