"""`propense erase`."""

from typing import Annotated

from typer import Argument, Option

from propense.cli.options import ForgetSecret, OldSecrets, PseudonymSecret, pseudonyms_of
from propense.cli.terminal import plain_errors, progress
from propense.domain.errors import LogError, explaining

_FAULTS_SHOWN = 10


def erase(
    logs: Annotated[str, Option(envvar="PROPENSE_LOGS", help="The archiver's folder or URI.")],
    unit: Annotated[list[str], Option(metavar="ID...", help="One or more units. Repeatable.")],
    more_units: Annotated[list[str] | None, Argument(hidden=True, metavar="")] = None,
    pseudonym_secret: PseudonymSecret = None,
    old_pseudonym_secrets: OldSecrets = None,
    forget_secret: ForgetSecret = None,
) -> None:
    """Blank the unit, key and context of some units' rows. Call DELETE /units/ID first."""
    from propense.log.storage.locations import locate
    from propense.log.write.erasure import erase_units

    units = {*unit, *(more_units or ())}
    with plain_errors():
        pseudonyms = pseudonyms_of(pseudonym_secret, old_pseudonym_secrets, forget_secret)
        with (
            explaining(f"--logs: cannot use {(folder := locate(logs))}"),
            progress("Erasing") as show,
        ):
            done = erase_units(folder, units, pseudonyms, show)
        rows = f"{done.rows:,} {'row' if done.rows == 1 else 'rows'}"
        print(f"Erased {rows} in {done.files:,} of {done.files_searched:,} files.")
        if done.faults:
            shown = "\n".join(done.faults[:_FAULTS_SHOWN])
            raise LogError(f"{len(done.faults):,} files may still hold these units:\n{shown}")
        if done.is_in_doubt:
            raise LogError(
                "the log has pseudonyms, and none of them is these units'. It has no fingerprint "
                "by which to check the secret, so make sure of PROPENSE_PSEUDONYM_SECRET. The "
                "archiver keeps a fingerprint once it is started with the secret"
            )
