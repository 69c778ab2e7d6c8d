"""The structs of <kperf/pmu.h> and <kperf/symbol.h>."""

from ctypes import (
    POINTER,
    Structure,
    Union,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_uint,
    c_uint8,
    c_uint64,
    c_ulong,
    c_ushort,
    c_void_p,
)


class Symbol(Structure):
    _fields_ = (
        ("addr", c_ulong),
        ("module", c_char_p),
        ("symbolName", c_char_p),
        ("mangleName", c_char_p),
        ("fileName", c_char_p),
        ("lineNum", c_uint),
        ("offset", c_ulong),
        ("codeMapEndAddr", c_ulong),
        ("codeMapAddr", c_ulong),
        ("firstLine", c_uint),
        ("mntPoint", c_char_p),
    )


class Stack(Structure):
    pass


Stack._fields_ = (("symbol", POINTER(Symbol)), ("next", POINTER(Stack)), ("prev", POINTER(Stack)))


class EvtAttr(Structure):
    _fields_ = (
        ("groupId", c_int),
        ("period", c_uint),
        ("excludeUser", c_uint, 1),
        ("excludeKernel", c_uint, 1),
    )


class PmuAttr(Structure):
    _fields_ = (
        ("evtList", POINTER(c_char_p)),
        ("numEvt", c_uint),
        ("pidList", POINTER(c_int)),
        ("numPid", c_uint),
        ("cpuList", POINTER(c_int)),
        ("numCpu", c_uint),
        ("evtAttr", POINTER(EvtAttr)),
        ("numEvtAttr", c_uint),
        ("period", c_uint),
        ("useFreq", c_uint, 1),
        ("excludeUser", c_uint, 1),
        ("excludeKernel", c_uint, 1),
        ("symbolMode", c_uint),
        ("callStack", c_uint, 1),
        ("blockedSample", c_uint, 1),
        ("dataFilter", c_uint64),
        ("evFilter", c_uint),
        ("minLatency", c_ulong),
        ("includeNewFork", c_uint, 1),
        ("branchSampleFilter", c_ulong),
        ("cgroupNameList", POINTER(c_char_p)),
        ("numCgroup", c_uint),
        ("enableOnExec", c_uint, 1),
        ("excludeGuest", c_uint, 1),
        ("excludeHost", c_uint, 1),
        ("perThread", c_uint, 1),
        ("enableUserAccess", c_uint, 1),
        ("enableBpf", c_uint, 1),
        ("enableHwMetric", c_uint, 1),
    )


class CpuTopology(Structure):
    _fields_ = (("coreId", c_int), ("numaId", c_int), ("socketId", c_int))


class BranchSampleRecord(Structure):
    _fields_ = (
        ("fromAddr", c_ulong),
        ("toAddr", c_ulong),
        ("cycles", c_ulong),
        ("misPred", c_uint8),
        ("predicted", c_uint8),
    )


class PmuDataExt(Structure):
    _fields_ = (
        ("pa", c_ulong),
        ("va", c_ulong),
        ("event", c_ulong),
        ("lat", c_ushort),
        ("source", c_ushort),
        ("op", c_uint),
        ("nr", c_ulong),
        ("branchRecords", POINTER(BranchSampleRecord)),
    )


class SampleRawField(Structure):
    _fields_ = (
        ("fieldName", c_char_p),
        ("fieldStr", c_char_p),
        ("offset", c_uint),
        ("size", c_uint),
        ("isSigned", c_uint),
    )


class PmuData(Structure):
    _fields_ = (
        ("stack", POINTER(Stack)),
        ("evt", c_char_p),
        ("ts", c_int64),
        ("pid", c_int),
        ("tid", c_int),
        ("cpu", c_int),
        ("groupId", c_int),
        ("cpuTopo", POINTER(CpuTopology)),
        ("comm", c_char_p),
        ("period", c_uint64),
        ("count", c_uint64),
        ("countPercent", c_double),
        ("ext", POINTER(PmuDataExt)),
        ("rawData", c_void_p),
        ("cgroupName", c_char_p),
    )


class PmuTraceAttr(Structure):
    _fields_ = (
        ("funcs", POINTER(c_char_p)),
        ("numFuncs", c_uint),
        ("pidList", POINTER(c_int)),
        ("numPid", c_uint),
        ("cpuList", POINTER(c_int)),
        ("numCpu", c_uint),
        ("callStack", c_uint, 1),
        ("symbolMode", c_uint),
    )


class PmuTraceData(Structure):
    _fields_ = (
        ("funcs", c_char_p),
        ("startTs", c_int64),
        ("elapsedTime", c_double),
        ("pid", c_int),
        ("tid", c_int),
        ("cpu", c_int),
        ("comm", c_char_p),
        ("stack", POINTER(Stack)),
    )


class SymbolSource(Structure):
    _fields_ = (("moduleName", c_char_p), ("symbolName", c_char_p))


class UTraceAttr(Structure):
    _fields_ = (
        ("symSrc", POINTER(SymbolSource)),
        ("numSym", c_uint),
        ("pidList", POINTER(c_int)),
        ("numPid", c_uint),
        ("fetchG", c_uint),
    )


class UTraceData(Structure):
    _fields_ = (
        ("addr", c_ulong),
        ("comm", c_char_p),
        ("tid", c_int),
        ("cpu", c_int),
        ("timestamp", c_int64),
        ("gPtr", c_uint64),
        ("module", c_char_p),
        ("func", c_char_p),
        ("isRet", c_uint),
    )


class PmuCpuFreqDetail(Structure):
    _fields_ = (
        ("cpuId", c_int),
        ("minFreq", c_uint64),
        ("maxFreq", c_uint64),
        ("avgFreq", c_uint64),
    )


class PmuDeviceAttr(Structure):
    _fields_ = (("metric", c_uint), ("bdf", c_char_p), ("port", c_char_p))


class _Channel(Structure):
    _fields_ = (("channelId", c_uint), ("ddrNumaId", c_uint), ("socketId", c_uint))


class _DeviceKey(Union):
    _anonymous_ = ("_channel",)
    _fields_ = (("coreId", c_uint), ("bdf", c_char_p), ("_channel", _Channel))


class PmuDeviceData(Structure):
    _anonymous_ = ("_key",)
    _fields_ = (("metric", c_uint), ("count", c_double), ("mode", c_uint), ("_key", _DeviceKey))
