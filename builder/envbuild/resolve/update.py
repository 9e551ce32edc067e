"""Making a lock from a profile and the lock before it, moving as little as possible."""

from dataclasses import replace

from envbuild.image import payload
from envbuild.model.lock import FORMAT_1_PAYLOAD, Deb, Lock, Upgrade, inputs_of
from envbuild.model.session import Session
from envbuild.model.wheel import Wheel
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve.base_image import pin_base
from envbuild.resolve.repaired import lock_repaired
from envbuild.resolve.system import lock_interpreter, lock_system

_NO_INSTALLER = Wheel("uv", "", "", 0, "")


def update(session: Session, previous: Lock | None, upgrade: Upgrade) -> Lock:
    profile = session.profile
    fetcher = session.resources.enter_context(Fetcher(session.cache))
    changed = set(previous.changed_inputs(profile)) - {"apt"} if previous else set()
    same_system = changed.isdisjoint({"base", "python", "arch"})
    payload_pin = previous.payload if previous and not upgrade.payload else payload.current_pin()
    if payload_pin == FORMAT_1_PAYLOAD and previous and "apt" in previous.changed_inputs(profile):
        payload_pin = payload.current_pin()  # With the other, the new packages' scripts would not run.

    if profile.base:
        base: tuple[Deb, ...] = ()
        extras = base
        image = previous.image if previous and same_system and not upgrade.system else pin_base(session)
    else:
        repairs = previous.repairs if previous else ()
        base, extras = lock_system(profile, previous, upgrade, fetcher, session.progress, repairs)
        image = None
    interpreter = lock_interpreter(session, previous, upgrade)
    inputs = inputs_of(profile)
    if previous and not (changed or upgrade.python or previous.packages.keys() & upgrade.packages):
        return replace(
            previous,
            inputs=inputs,
            payload=payload_pin,
            base=base,
            extras=extras,
            image=image,
            interpreter=interpreter,
        )

    session.progress.note(f"Resolving the Python packages of {profile.name}")
    bare = Lock(
        inputs, None, (), _NO_INSTALLER, payload_pin, base, extras, image=image, interpreter=interpreter
    )
    return lock_repaired(session, fetcher, bare, previous, upgrade)
