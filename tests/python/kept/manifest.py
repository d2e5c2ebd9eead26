"""What must be read back from a kept cluster: questions, each with its answer."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from harness import Site
from kept.questions import QUESTIONS, Json

NOTICE = "Every key, secret and certificate in this archive is a throwaway, and guards nothing."


@dataclass
class Fact:
    question: str
    arguments: list[Json]
    answer: Json

    def differences(self, site: Site) -> list[str]:
        place = f"{self.question} {self.arguments}"
        try:
            found = QUESTIONS[self.question](site, *self.arguments)
        except Exception as error:
            error.add_note(f"while asking: {place}")
            raise
        return list(differences(self.answer, found, place))


@dataclass
class Manifest:
    facts: list[Fact] = field(default_factory=list)

    def expect(self, answer: Json, question: Callable[..., Json], *arguments: Json) -> None:
        self.facts.append(Fact(question.__name__, list(arguments), answer))

    def note(self, site: Site, question: Callable[..., Json], *arguments: Json) -> Json:
        """Expects and returns today's answer. It is for what the cluster chose: ids and times."""
        answer = question(site, *arguments)
        self.expect(answer, question, *arguments)
        return answer

    def differences(self, site: Site) -> list[str]:
        assert self.facts, "the manifest asks nothing"
        return [line for fact in self.facts for line in fact.differences(site)]

    def save(self, path: Path) -> None:
        path.write_text(json.dumps({"notice": NOTICE} | asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls([Fact(**it) for it in json.loads(path.read_text())["facts"]])


def differences(expected: Json, found: Json, place: str) -> Iterator[str]:
    """A later release may add keys to an answer. Anything else must be the same."""
    if isinstance(expected, dict) and isinstance(found, dict):
        for key, value in expected.items():
            if key in found:
                yield from differences(value, found[key], f"{place}.{key}")
            else:
                yield f"{place}.{key} is missing"
    elif isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        for index, value in enumerate(expected):
            yield from differences(value, found[index], f"{place}[{index}]")
    elif expected != found:
        yield f"{place} is {found!r}, not {expected!r}"
