"""Where the processes of a cluster listen for one another."""

import contextlib
import functools
import ipaddress
import socket
import warnings

import jax


def check_coordinator(coordinator: str, listens: bool) -> None:
    """JAX crashes where it cannot listen, so process 0 tries that first."""
    host, port = _split(coordinator)
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(
            f"Got the coordinator {coordinator!r}; expected HOST:PORT, such as node1:29500."
        )
    if not listens:
        return
    try:
        _try_listening(host, port)
    except OSError as error:
        raise OSError(
            f"Process 0 cannot listen at {coordinator}: {error.strerror}. Give the address of its "
            "own machine, and a free port."
        ) from None


def is_local_only(coordinator: str) -> bool:
    """Whether it means the caller's own machine, on any machine."""
    host, _ = _split(coordinator)
    return host == "localhost" or _is_loopback(host)


def address_in_place_of_name(coordinator: str | None) -> str | None:
    """Where to listen, if this machine's name would not do. Warns if nothing would.

    JAX's CPU processes listen at their machine's name, which Debian and Ubuntu make 127.0.1.1.
    """
    name = socket.gethostname()
    if not _is_loopback(named := _resolve(name)):
        return None
    if coordinator and (own := _source_for(coordinator)) and not _is_loopback(own):
        return own
    warnings.warn(
        f"This machine's name, {name}, means {named} here, which other machines cannot reach. If "
        "they take part, give the coordinator as the IP address of process 0's machine, or give "
        f"{name} its network address in /etc/hosts.",
        stacklevel=3,
    )
    return None


def listen_at(address: str) -> None:
    """Have the CPU's collectives listen at `address`. JAX has no public option for that."""
    if jax.config.values["jax_cpu_collectives_implementation"] != "gloo":
        return
    try:
        from jax._src import distributed, xla_bridge
        from jax._src.lib import _jax

        gloo = _jax.make_gloo_tcp_collectives(distributed.global_state.client, hostname=address)
        client = functools.partial(xla_bridge.make_cpu_client, collectives=gloo)
        xla_bridge.register_backend_factory("cpu", client, fail_quietly=False)
    except AttributeError, ImportError, TypeError:
        warnings.warn(
            f"JAX {jax.__version__} cannot be told to listen at {address}. If other machines take "
            f"part, give {socket.gethostname()} that address in /etc/hosts.",
            stacklevel=3,
        )


def _split(coordinator: str) -> tuple[str, str]:
    host, _, port = coordinator.rpartition(":")
    return host.strip("[]"), port


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def _resolve(name: str) -> str:
    """Empty for a name that is not known."""
    with contextlib.suppress(OSError):
        return str(socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)[0][4][0])
    return ""


def _source_for(coordinator: str) -> str | None:
    """This machine's address on the way to `coordinator`. Connecting by UDP sends nothing."""
    host, port = _split(coordinator)
    with contextlib.suppress(OSError):
        family, kind, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(address)
            return str(probe.getsockname()[0])
    return None


def _try_listening(host: str, port: str) -> None:
    """One of the host's addresses is enough. If none will do, the last one's error is raised."""
    *others, last = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    for family, *_, address in others:
        with contextlib.suppress(OSError), socket.create_server(address, family=family):
            return
    family, *_, address = last
    socket.create_server(address, family=family).close()
