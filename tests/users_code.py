"""A user's file of functions, and a package that offers them."""

import sys

CHECKS = """\
MOST = 3


def too_long(exchange):
    return len(exchange.answer.split()) > MOST


async def too_long_async(exchange):
    return too_long(exchange)


def insist(case, episode):
    last = episode.ask()
    while True:
        last = episode.ask(f"Please. {case.request}", after=last)


async def insist_async(case, episode):
    last = await episode.ask()
    while True:
        last = await episode.ask(f"Please. {case.request}", after=last)
"""


def write(folder, source=CHECKS):
    (path := folder / "checks.py").write_bytes(source.encode())
    return path


def install(folder, monkeypatch, use, name, function):
    (info := folder / "site" / "lab_checks-1.dist-info").mkdir(parents=True)
    (info.parent / "lab_checks.py").write_text(CHECKS)
    (info / "METADATA").write_text("Name: lab-checks\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        f"[offline_eval.{use}]\n{name} = lab_checks:{function}\n"
    )
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.delitem(sys.modules, "lab_checks", raising=False)
