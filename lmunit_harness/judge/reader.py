"""Reads a distribution over labels from the judge: in one pass where it can, from a decoded answer where it must."""

import math
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import partial

from lmunit_harness.engines import Engine, Tokens
from lmunit_harness.errors import LMUnitError
from lmunit_harness.judge.case import Case
from lmunit_harness.judge.labels import Reading, distribution, find_label, no_score, why_unsendable
from lmunit_harness.judge.profile import Messages, Profile
from lmunit_harness.judge.tokenizer import ChatTokenizer

PROBES = (
    Case("What is 2 + 3?", "5", "Is the response correct?"),
    Case("Name a red fruit.", "A cucumber.", "Does the response answer the question?"),
    Case("Greet me.", "Hello.", "Is the response friendly?", "Score 1: Rude.\nScore 5: Warm.", "Good morning!"),
)
_PROBE_TOKENS = 24
_TOKENIZE_AT_ONCE = 256
_DECODE_AT_ONCE = 64


class Reader:
    def __init__(self, engine: Engine, tokenizer: ChatTokenizer, profile: Profile) -> None:
        self._engine = engine
        self._tokenizer = tokenizer
        self._profile = profile
        self._labels = {token: label for label in profile.labels for token in tokenizer.label_ids(label)}
        self._encode_chats = partial(tokenizer.encode_chats, add_special_tokens=profile.add_special_tokens)
        self._lead_in: Tokens = []
        if not profile.reasons_first:
            self._lead_in = self._probe() if profile.lead_in is None else self._spell(profile.lead_in)

    def read(self, chats: Sequence[Messages]) -> Generator[dict[int, Reading]]:
        """Every chat's reading by its position, in batches as they arrive. Sorted chats share the most work."""
        ready: dict[int, Reading] = {}
        sent: list[int] = []
        doubtful: list[int] = []

        def prompts() -> Iterator[Tokens]:
            for index, prompt in self._encode(chats):
                if isinstance(prompt, str):
                    ready[index] = prompt
                elif self._profile.reasons_first:
                    doubtful.append(index)
                else:
                    sent.append(index)
                    yield prompt + self._lead_in

        for batch in self._engine.label_logprobs(prompts(), list(self._labels)):
            for number, logprobs in batch.items():
                if sum(map(math.exp, logprobs)) < self._profile.min_label_mass:
                    doubtful.append(sent[number])
                else:
                    ready[sent[number]] = self._distribution(logprobs)
            yield dict(ready)
            ready.clear()
        yield ready
        for start in range(0, len(doubtful), _DECODE_AT_ONCE):
            yield self._read_decoded({index: chats[index] for index in doubtful[start : start + _DECODE_AT_ONCE]})

    def write(self, chats: Sequence[Messages]) -> list[str]:
        """The judge's answers in its own words."""
        decoded = self._decode(self._encode_chats(chats), self._profile.max_tokens)
        return [self._tokenizer.decode(answer, skip_special_tokens=True) for answer, _ in decoded]

    def find_label(self, answer: Tokens, limit: int) -> int | None:
        """Where the label stands in an answer decoded up to `limit` tokens."""
        # Each is decoded after the token before it, since some tokenizers drop a space at the start of a text.
        decode = self._tokenizer.decode
        pieces = [
            decode(answer[max(0, n - 1) : n + 1]).removeprefix(decode(answer[max(0, n - 1) : n]))
            for n in range(len(answer))
        ]
        return find_label(self._profile, pieces, cut_short=len(answer) >= limit)

    def _encode(self, chats: Sequence[Messages]) -> Iterator[tuple[int, Tokens | str]]:
        """Each chat's tokens, or the reason that it cannot be sent."""
        longest = self._engine.max_model_len - 1
        for start in range(0, len(chats), _TOKENIZE_AT_ONCE):
            valid = {}
            for index, chat in enumerate(chats[start : start + _TOKENIZE_AT_ONCE], start):
                if reason := why_unsendable(chat):
                    yield index, reason
                else:
                    valid[index] = chat
            for index, prompt in zip(valid, self._encode_chats(list(valid.values())), strict=True):
                length = len(prompt) + len(self._lead_in)
                too_long = f"The case has {length} tokens, and the judge takes at most {longest} (max_model_len - 1)."
                yield index, too_long if length > longest else prompt

    def _distribution(self, logprobs: Sequence[float]) -> Reading:
        return distribution(self._profile, zip(self._labels.values(), logprobs, strict=True))

    def _read_decoded(self, chats: Mapping[int, Messages]) -> dict[int, Reading]:
        """Lets the judge answer in its own words, then reads the distribution at the label that it wrote."""
        readings: dict[int, Reading] = {}
        up_to_label: dict[int, Tokens] = {}
        prompts = self._encode_chats(list(chats.values()))
        for index, prompt, (answer, position) in zip(
            chats, prompts, self._decode(prompts, self._profile.max_tokens), strict=True
        ):
            if position is None:
                readings[index] = no_score(self._tokenizer.decode(answer))
            else:
                up_to_label[index] = prompt + answer[:position]
        indexes = list(up_to_label)
        for batch in self._engine.label_logprobs(up_to_label.values(), list(self._labels)):
            readings |= {indexes[number]: self._distribution(logprobs) for number, logprobs in batch.items()}
        return readings

    def _decode(self, prompts: Sequence[Tokens], max_tokens: int) -> list[tuple[Tokens, int | None]]:
        """Each prompt's answer and its label's position. A prompt near the length limit gets the room that is left."""
        by_limit = defaultdict(list)
        for number, prompt in enumerate(prompts):
            by_limit[min(max_tokens, self._engine.max_model_len - len(prompt))].append(number)
        found: dict[int, tuple[Tokens, int | None]] = {}
        for limit, numbers in by_limit.items():
            if limit < 1:
                raise LMUnitError(f"max_model_len={self._engine.max_model_len} is too short for any case.")
            answers = self._engine.decode([prompts[number] for number in numbers], limit)
            found |= {n: (answer, self.find_label(answer, limit)) for n, answer in zip(numbers, answers, strict=True)}
        return [found[number] for number in range(len(prompts))]

    def _probe(self) -> Tokens:
        """The tokens that this checkpoint writes before its score in most of the probes."""
        prompts = self._encode_chats([self._profile.render(case) for case in PROBES])
        decoded = self._decode(prompts, _PROBE_TOKENS)
        lead_ins = Counter(tuple(answer[:position]) for answer, position in decoded if position is not None)
        for lead_in, count in lead_ins.most_common(1):
            if 2 * count > len(PROBES):
                return list(lead_in)
        answers = ", ".join(repr(self._tokenizer.decode(answer)) for answer, _ in decoded)
        raise LMUnitError(
            f"The judge does not answer in the format of profile {self._profile.name}: it wrote {answers}."
            " For an ordinary chat model set profile=instruct (LMUNIT_PROFILE=instruct)."
        )

    def _spell(self, lead_in: str) -> Tokens:
        """Tokenized with a label after it, since some tokenizers join a last space to the label."""
        tokens = self._tokenizer.encode(lead_in + next(iter(self._profile.labels)))
        return tokens[:-1] if tokens[-1] in self._labels else self._tokenizer.encode(lead_in)
