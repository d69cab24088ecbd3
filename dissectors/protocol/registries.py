"""Every registry of the protocol."""

from dissectors.protocol.registry import Registry, bits, counted, enum

_PAYLOAD_KINDS = "tensor token_chunk audio_chunk video_chunk structured_event tool_delta opaque_bytes"
_CACHE_OBJECTS = """camera_block tile_index_block tensor_section_table codec_table reusable_result_object
    payload_layout_template prompt_segment tool_schema structured_event_schema"""
_DTYPES = "fp16 fp32 fp8_e4m3 fp8_e5m2 int8 uint8 int16 uint16"
_SESSION_ERRORS = counted(
    """auth_failed profile_unsupported schema_unsupported priority_rejected lease_policy_rejected resume_rejected
    session_limit_reached""",
    0x10001,
)
_PRIVATE_U16 = range(0x8000, 0x10000)


def _runtime(name: str, names: str) -> Registry:
    return Registry(name, counted(names), private=_PRIVATE_U16)


# Header and handshake
HEADER_FLAGS = bits("header_flags", "ack_required can_drop stale eos retransmit keyframe")
PROFILE = enum(
    "profile",
    counted("unspecified tensor token")
    | counted("runtime.control runtime.object cache.reference coding.agent multimodal.artifact render.runtime", 0x100),
    closed=False,
)
SCHEMA_ID = enum("schema_id", {0: "none", 0x1001: "token_delta"}, closed=False)
WIRE_FORMAT_BITS = bits("wire_format_bits", "wire_format_0", closed=False)
PROFILE_BITS = bits("profile_bits", "tensor token", closed=False)
PAYLOAD_KIND_BITS = bits("payload_kind_bits", _PAYLOAD_KINDS)
PAYLOAD_KIND = enum("payload_kind", PAYLOAD_KIND_BITS.names)
CODEC_BITS = bits("codec_bits", "raw lz4", closed=False)
DTYPE_BITS = bits("dtype_bits", _DTYPES, closed=False)
LAYOUT_BITS = bits("layout_bits", "nhwc nchw", closed=False)
CACHE_OBJECT_BITS = bits("cache_object_bits", _CACHE_OBJECTS, closed=False)
DEGRADE_POLICY = enum(
    "degrade_policy", "server_default prefer_quality prefer_latency allow_aggressive_fallback", closed=False
)
SERVER_FLAGS = bits("server_flags", "cache_enabled session_resume_supported profile_patch_required_for_shape_clamp")
CONTROL_EXTENSION_TYPE = enum(
    "control_extension_type",
    counted(
        """transport_policy transport_policy_ack loss_tolerance loss_tolerance_ack payload_capabilities
        payload_capabilities_ack""",
        0x101,
    ),
    closed=False,
)
EXTENSION_FLAGS = bits("extension_flags", "critical")
TRANSPORT_ID = enum("transport_id", "unspecified quic tcp ipc websocket")
TRANSPORT_POLICY = enum(
    "transport_policy",
    "auto prefer_quic prefer_tcp prefer_ipc prefer_websocket force_quic force_tcp force_ipc force_websocket",
)
LOSS_TOLERANCE = enum(
    "loss_tolerance", counted("strict best_effort low_latency fire_and_forget") | {0xFF: "inherit_session"}
)

# Sessions
PATCH_FIELDS = bits(
    "patch_fields",
    "target_cadence quality_tier degrade_policy active_lane_mask preferred_codec preferred_compression profile_patch",
)
PATCH_ACK_STATUS = enum("patch_ack_status", "accepted partially_applied rejected")
PATCH_REJECT_REASON = enum(
    "patch_reject_reason", "none unsupported_field invalid_range unsupported_strategy invalid_lane_mask rate_limited"
)
PRIORITY_CLASS = enum("priority_class", "interactive balanced background")
SESSION_FLAGS = bits("session_flags", "allow_resume allow_background_results allow_cache_leases allow_schema_override")
SESSION_FLAGS_ACK = bits(
    "session_flags_ack",
    "resume_enabled background_results_enabled cache_leases_enabled schema_override_enabled priority_downgraded",
)
SESSION_STATUS = enum("session_status", "opened rejected retry_later resumed")
CLOSE_REASON = enum("close_reason", "normal client_shutdown server_shutdown idle_timeout protocol_error auth_revoked")
IN_FLIGHT_POLICY = enum("in_flight_policy", "drain abort")
CLOSE_STATUS = enum("close_status", "acknowledged draining closed rejected")

# Errors. The high 16 bits of an error_code pick its family; a name that an earlier family has gets a prefix.
ERROR_SCOPE = enum("error_scope", "connection session frame")
SESSION_ERROR_CODE = enum("session_error_code", {0: "none"} | _SESSION_ERRORS, closed=False)
CACHE_ERROR_CODE = enum(
    "cache_error_code",
    counted("none cache_miss lease_expired version_mismatch dependency_invalid schema_mismatch", 0x30000),
    closed=False,
)
SCHEMA_ERROR_CODE = enum(
    "schema_error_code",
    counted(
        """none schema_unknown schema_version_unknown schema_hash_conflict schema_incompatible
        schema_dependency_missing schema_update_rejected""",
        0x40000,
    ),
    closed=False,
)
ERROR_CODE = enum(
    "error_code",
    counted(
        """unsupported_version auth_failed invalid_state malformed_header malformed_body unsupported_capability
        limit_exceeded frame_expired frame_cancelled cache_miss server_busy internal_error""",
        1,
    )
    | {**_SESSION_ERRORS, **CACHE_ERROR_CODE.names, **SCHEMA_ERROR_CODE.names}
    | {0x10001: "session.auth_failed", 0x30000: "cache.none", 0x30001: "cache.cache_miss", 0x40000: "schema.none"},
    closed=False,
)

# Submits and results
FRAME_CLASS = enum("frame_class", "keyframe delta retransmit discardable", closed=False)
INPUT_PROFILE = enum("input_profile", "unspecified changed_tiles_luma dense_luma_frame")
TILE_INDEX_MODE = enum("tile_index_mode", "dense_range raw_u16 delta_u16 bitset")
SUBMIT_MODE = enum("submit_mode", "inline reference mixed")
BUDGET_POLICY = bits("budget_policy", "allow_partial allow_stale_reuse allow_degraded allow_drop")
OBJECT_REF_MASK = bits("object_ref_mask", "camera_block tile_index_block tensor_section_table payload_layout_template")
RESULT_STATUS = enum("result_status", "success degraded rejected failed", closed=False)
RESULT_FLAGS = bits("result_flags", "stale fallback partial")
RESULT_CLASS = enum("result_class", "complete partial stale_reuse degraded")
HINT_BUDGET_POLICY = enum("hint_budget_policy", "none full partial stale_reuse drop")
CONGESTION_STATE = enum("congestion_state", "none steady elevated saturated")
HINT_REASON = enum("hint_reason", "none queue_full server_busy budget_exceeded superseded")

# Cache and flow control
CACHE_OBJECT_KIND = enum("cache_object_kind", counted(_CACHE_OBJECTS, 1))
CACHE_PUT_FLAGS = bits("cache_put_flags", "pinned reusable")
CACHE_ACK_STATUS = enum("cache_ack_status", "accepted rejected replaced")
INVALIDATE_SCOPE = enum("invalidate_scope", "whole_session namespace object_kind object_key")
FLOW_SCOPE = enum("flow_scope", "connection session operation")
FLOW_REASON = enum("flow_reason", "grant reduce pause resume congestion")
BACKPRESSURE_LEVEL = enum("backpressure_level", "none soft hard paused")
FLOW_FLAGS = bits("flow_flags", "credit_valid retry_after_valid background_only drain_in_flight_only")

# Bodies
DESCRIPTOR_FLAGS = bits("descriptor_flags", "terminal partial schema_override profile_hint_present")
STREAM_SEMANTICS = enum("stream_semantics", "unspecified snapshot append replace event tool_update", closed=False)
SCHEMA_FLAGS = bits("schema_flags", "breaking_change compatible_update dependency_bound body_schema_present")
TENSOR_ROLE = enum(
    "tensor_role",
    counted("luma_hint depth normal motion rough_metal", 1) | counted("sr_residual detail_residual", 0x100),
    closed=False,
)
CODEC = enum("codec", "raw lz4", closed=False)
DTYPE = enum("dtype", _DTYPES, closed=False)
TENSOR_LAYOUT = enum("tensor_layout", "nhwc nchw", closed=False)
SCALE_POLICY = enum("scale_policy", "none linear zero_point", closed=False)
SECTION_FLAGS = bits("section_flags", "mixed_codec fixed_stride")

# Runtime values
ROLE = Registry(
    "role",
    counted("unspecified client server runtime subagent tool scheduler conformance_runner"),
    private=range(0x80, 0x100),
)
REASON_CODE = _runtime(
    "reason_code",
    """unspecified user_cancelled superseded deadline_expired budget_exceeded dependency_failed transport_closing
    shutdown conformance_injection""",
)
DROP_REASON_CODE = _runtime(
    "drop_reason_code",
    """none deadline_expired superseded peer_cancelled backpressure capability_mismatch budget_exceeded
    object_invalidated transport_closed conformance_injection""",
)
STAGE_CODE = Registry(
    "stage_code",
    counted(
        """unspecified queued admitted input_received preprocessing executing waiting_dependency producing_partial
        finalizing completed dropped failed"""
    ),
    private=_PRIVATE_U16,
    unnamed_but_valid=range(0x100, 0x8000),
)
PRESSURE_LEVEL = _runtime("pressure_level", "none soft hard paused")
PRESSURE_REASON = _runtime(
    "pressure_reason",
    """unspecified receiver_queue_full sender_queue_full memory_pressure bandwidth_pressure compute_pressure
    deadline_pressure fairness_policy conformance_injection""",
)
COST_MODEL_ID = _runtime(
    "cost_model_id", "unspecified bytes_only compute_units token_units memory_bytes bandwidth_bytes weighted_units"
)
EXECUTOR_CLASS = _runtime(
    "executor_class",
    "unspecified local_runtime remote_runtime gpu_worker cpu_worker subagent tool_host model_server render_worker",
)
AFFINITY_CLASS = _runtime("affinity_class", "none same_process same_host same_gpu same_numa same_region storage_local")
OBJECT_KIND = _runtime(
    "object_kind",
    """unspecified tensor token_block image_tile feature_map tool_result trace_segment opaque_bytes document_chunk
    audio_chunk video_chunk route_plan cache_manifest""",
)
MEMORY_LOCATION_HINT = _runtime(
    "memory_location_hint", "unspecified host_memory device_memory shared_memory remote_memory mmap_file object_store"
)
OWNERSHIP_HINT = _runtime(
    "ownership_hint", "unspecified producer_owned consumer_owned session_owned borrowed transfer_on_ref release_on_drop"
)
RELEASE_REASON = _runtime(
    "release_reason",
    "completed cancelled expired replaced invalidated owner_closed lease_expired conformance_injection",
)
REUSE_SCOPE = _runtime("reuse_scope", "operation session connection global tenant profile")
MISS_REASON = _runtime(
    "miss_reason",
    "unknown not_found expired invalidated schema_mismatch producer_unavailable lease_required permission_denied",
)

# Runtime flags. The spec describes these bits without naming them.
CONTROL_FLAGS = bits("control_flags", "cooperative_allowed hard_abort_allowed")
SCHEDULING_FLAGS = bits("scheduling_flags", "discard_stale emit_drop_reason")
SUPERSEDE_FLAGS = bits("supersede_flags", "abort_old")
BUDGET_FLAGS = bits("budget_flags", "replace increment")
PARTIAL_FLAGS = bits("partial_flags", "final object_ref_present")
SCOPE_FLAGS = bits("scope_flags", "connection_scope operation_scope")
CAPABILITY_FLAGS = bits("capability_flags", "hard_requirement downgrade_allowed")
ROUTE_FLAGS = bits("route_flags", "must_honor best_effort")
TRACE_FLAGS = bits("trace_flags", "sampled error")
DROP_FLAGS = bits("drop_flags", "final retryable")
RECOVERY_FLAGS = bits("recovery_flags", "retryable_now retry_after_required")
REFERENCE_FLAGS = bits("reference_flags", "borrowed mutable region_present")
RELEASE_FLAGS = bits("release_flags", "final invalidates_dependents")
DELTA_FLAGS = bits("delta_flags", "replaces_region compressed final")
CACHE_REFERENCE_FLAGS = bits("cache_reference_flags", "lease_required body_fallback_present")
