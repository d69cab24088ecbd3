"""TLS traffic, written in memory by OpenSSL.

What the ssl module cannot do goes through ctypes: TLS 1.3 suites and groups, padding, key updates and early data.
"""

import ctypes
import ctypes.util
import ssl
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest

from tests.peers.certificate import SERVER_NAME, make_credentials
from tests.support import C, S

_SET_GROUPS, _SET_MAX_VERSION = 92, 124


@cache
def _folder():
    return tempfile.TemporaryDirectory()


@cache
def credentials():
    return make_credentials(Path(_folder().name))


class Tls:
    """Two ends from the ssl module. `turns` is what they have sent, and `keys` their key log."""

    def __init__(self, ciphers=None, alpn=None, resume=None, trust=True):
        self.contexts, self.log = (resume.contexts, resume.log) if resume else _contexts(ciphers, alpn, trust)
        self.pipes = [(ssl.MemoryBIO(), ssl.MemoryBIO()) for _ in (C, S)]
        session = resume and resume.ends[C].session
        self.ends = (
            self.contexts[C].wrap_bio(*self.pipes[C], server_hostname=SERVER_NAME, session=session),
            self.contexts[S].wrap_bio(*self.pipes[S], server_side=True),
        )
        self.turns = []
        for side in (C, S) * 4:
            with suppress(ssl.SSLError):
                self.ends[side].do_handshake()
                self.ends[side].read()
            self._flush(side)
        self.handshake_turns = len(self.turns)

    @property
    def keys(self):
        return self.log.read_bytes()

    def send(self, turns):
        for side, data in turns:
            self.ends[side].write(data)
            self._flush(side)
        return self

    def _flush(self, side):
        if data := self.pipes[side][1].read():
            self.turns.append((side, data))
            if not hasattr(self, "handshake_turns"):
                self.pipes[1 - side][0].write(data)


def _contexts(ciphers, alpn, trust):
    client, server = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(credentials().certificate_pem, credentials().key_pem)
    if trust:
        client.load_verify_locations(credentials().certificate_pem)
    client.keylog_filename = log = Path(tempfile.mkdtemp(dir=_folder().name), "keys")
    if ciphers:
        client.maximum_version = ssl.TLSVersion.TLSv1_2
        client.set_ciphers(ciphers)
    if alpn:
        client.set_alpn_protocols([alpn])
    return (client, server), log


def _call(name, *arguments, returns=ctypes.c_int):
    if not (path := _libssl()):
        pytest.skip("needs OpenSSL's libssl")
    function = getattr(ctypes.CDLL(path), name)
    function.restype = returns
    value = function(*arguments)
    return ctypes.c_void_p(value) if returns is ctypes.c_void_p else value


@cache
def _libssl():
    return ctypes.util.find_library("ssl")


def _new(name, *arguments):
    return _call(name, *arguments, returns=ctypes.c_void_p)


class Tls13:
    """Two ends straight from libssl."""

    def __init__(self, suite="TLS_AES_128_GCM_SHA256", padding=0, group=None, version=0):
        self.keys, self.turns, self._ends = b"", [], []
        self._on_key = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)(self._log)
        self._contexts = [_new("SSL_CTX_new", _new("TLS_method")) for _ in (C, S)]
        for context in self._contexts:
            _call("SSL_CTX_set_ciphersuites", context, suite.encode())
            _call("SSL_CTX_set_block_padding", context, ctypes.c_size_t(padding))
            _call("SSL_CTX_ctrl", context, _SET_MAX_VERSION, ctypes.c_long(version), None)
            _call("SSL_CTX_set_max_early_data", context, 16384)
        _call("SSL_CTX_set_keylog_callback", self._contexts[C], self._on_key)
        _call("SSL_CTX_use_certificate_file", self._contexts[S], bytes(credentials().certificate_pem), 1)
        _call("SSL_CTX_use_PrivateKey_file", self._contexts[S], bytes(credentials().key_pem), 1)
        if group:
            # The client sends a share for only its first group, so the server has to ask again.
            for context, groups in zip(self._contexts, (f"X25519:{group}", group), strict=True):
                _call("SSL_CTX_ctrl", context, _SET_GROUPS, ctypes.c_long(0), groups.encode())
        self.connect()

    def connect(self, early_data=None, accept=True):
        """With early data, resumes the last connection."""
        session = early_data and _new("SSL_get1_session", self._ends[C])
        self.turns, self._ends = [], [_new("SSL_new", context) for context in self._contexts]
        for end, role in zip(self._ends, ("connect", "accept"), strict=True):
            _call("SSL_set_bio", end, *(_new("BIO_new", _new("BIO_s_mem")) for _ in range(2)))
            _call(f"SSL_set_{role}_state", end)
        buffer, count = ctypes.create_string_buffer(1 << 16), ctypes.byref(ctypes.c_size_t())
        if early_data:
            _call("SSL_set_session", self._ends[C], session)
            _call("SSL_write_early_data", self._ends[C], early_data, ctypes.c_size_t(len(early_data)), count)
            self._flush(C)
            for side in (S, S, C, S) if accept else ():
                if side == S:
                    _call("SSL_read_early_data", self._ends[S], buffer, ctypes.c_size_t(len(buffer)), count)
                else:
                    _call("SSL_do_handshake", self._ends[C])
                self._flush(side)
        for side in (C, S) * 3:
            _call("SSL_read", self._ends[side], buffer, len(buffer))
            self._flush(side)
        self.handshake_turns = len(self.turns)
        self.early_data_accepted = _call("SSL_get_early_data_status", self._ends[C]) == 2
        return self

    def renegotiate(self):
        assert _call("SSL_renegotiate", self._ends[S]) == 1
        _call("SSL_do_handshake", self._ends[S])
        buffer = ctypes.create_string_buffer(1 << 16)
        for side in (S, C) * 4:
            while _call("SSL_read", self._ends[side], buffer, len(buffer)) > 0:
                pass
            self._flush(side)
        return self

    def update_key(self, side):
        assert _call("SSL_key_update", self._ends[side], 0) == 1
        return self

    def send(self, turns):
        for side, data in turns:
            assert _call("SSL_write", self._ends[side], data, len(data)) == len(data)
            self._flush(side)
        return self

    def _flush(self, side):
        buffer = ctypes.create_string_buffer(1 << 18)
        if (count := _call("BIO_read", _new("SSL_get_wbio", self._ends[side]), buffer, len(buffer))) > 0:
            self.turns.append((side, buffer.raw[:count]))
            _call("BIO_write", _new("SSL_get_rbio", self._ends[1 - side]), buffer, count)

    def _log(self, end, line):
        self.keys += line + b"\n"
