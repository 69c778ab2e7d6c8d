"""A tracepoint's fields."""

from __future__ import annotations

import dataclasses
from ctypes import POINTER, byref, c_void_p, sizeof
from typing import Any

from _libkperf import call, call_int, decode, structs

from ._results import ImplPmuData


@dataclasses.dataclass(frozen=True)
class SampleRawField:
    field_name: str
    field_str: str
    offset: int
    size: int
    is_signed: int


def _raw_data(row: ImplPmuData) -> c_void_p:
    # Once freed, the address may come to be another row's.
    return c_void_p(row.rawData.address if row.rawData and len(row.rawData.owner) else None)


def get_field(pmu_data: ImplPmuData, field_name: str, value: Any) -> int:
    """Fills in a ctypes object, which may be given as itself, by pointer() or by byref()."""
    target = getattr(value, "contents", getattr(value, "_obj", value))
    return call_int("PmuGetField", _raw_data(pmu_data), field_name, byref(target), sizeof(target))


def get_field_exp(pmu_data: ImplPmuData, field_name: str) -> SampleRawField | None:
    found = call(POINTER(structs.SampleRawField), "PmuGetFieldExp", _raw_data(pmu_data), field_name)
    if not found:
        return None
    field = found.contents
    return SampleRawField(
        decode(field.fieldName), decode(field.fieldStr), field.offset, field.size, field.isSigned
    )


class _Tracepoint:
    common_type = "common_type"
    common_flags = "common_flags"
    common_preempt_count = "common_preempt_count"
    common_pid = "common_pid"
    skbaddr = "skbaddr"
    len = "len"


class PointerEvt:
    """The names of three network tracepoints, and of their fields in tracefs."""

    class NetNetifRx(_Tracepoint):
        event_name = "net:netif_rx"
        name = "name"

    class NetApiGroReceiveEntry(_Tracepoint):
        event_name = "net:napi_gro_receive_entry"
        name = "name"
        napi_id = "napi_id"
        queue_mapping = "queue_mapping"
        vlan_tagged = "vlan_tagged"
        vlan_proto = "vlan_proto"
        vlan_tci = "vlan_tci"
        protocol = "protocol"
        ip_summed = "ip_summed"
        hash = "hash"
        l4_hash = "l4_hash"
        data_len = "data_len"
        truesize = "truesize"
        mac_header_valid = "mac_header_valid"
        mac_header = "mac_header"
        nr_frags = "nr_frags"
        gso_size = "gso_size"
        gso_type = "gso_type"

    class SkebSkbCopyDatagramIovec(_Tracepoint):
        event_name = "skb:skb_copy_datagram_iovec"
