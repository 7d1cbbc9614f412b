"""Evaluates one model on some pairs. The pipeline and `rm-pipeline eval` both come here."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rm_pipeline.errors import PipelineError
from rm_pipeline.evaluation.endpoints import Endpoint
from rm_pipeline.evaluation.intervals import ClusteredMean
from rm_pipeline.evaluation.metrics import figures
from rm_pipeline.evaluation.pairs_to_score import PairsToScore
from rm_pipeline.evaluation.rendering import Prompt, Renderer, prompt_pool, resolved_render
from rm_pipeline.evaluation.truncation import count_truncation
from rm_pipeline.models.tokenizer import Tokenizer
from rm_pipeline.parallel import import_meanwhile
from rm_pipeline.settings import ServerSettings
from rm_pipeline.storage.workspace import Facts

if TYPE_CHECKING:
    from rm_pipeline.evaluation.identity import Fingerprint
    from rm_pipeline.evaluation.scoring import Scored

SAMPLE_CHARACTERS = 300
# A gap counts once it passes this share of the scores' standard deviation; half precision stays below it.
NOTABLE_GAP = 0.02
FEWEST_PAIRS_TO_CALL_CONSTANT = 10


@dataclass(frozen=True)
class Evaluation:
    summary: Facts
    # One row of chosen and rejected score per pair; NaN where there is none.
    scores: np.ndarray

    @property
    def name(self) -> str:
        return self.summary["model"]["name"]

    @property
    def delta(self) -> np.ndarray:
        return self.scores[:, 0] - self.scores[:, 1]


@dataclass(frozen=True)
class Evaluator:
    pairs: PairsToScore
    separator: str
    cache: Path
    serving: ServerSettings
    # Counts tokens against the length limit of a server whose own tokenizer is not named.
    stand_in_tokenizer: Tokenizer | None = None

    def evaluate(
        self, named: Endpoint, view: str, *, ablation: bool = False, only: np.ndarray | None = None
    ) -> Evaluation:
        # Here, so that a run that evaluates nothing does not import the HTTP stack.
        from rm_pipeline.evaluation.scoring import score_texts

        asked = np.ones(len(self.pairs), bool) if only is None else only
        with self._reachable(named) as (endpoint, is_built_in):
            tokenizer = (
                Tokenizer(endpoint.model_tokenizer, self.cache, "--model-tokenizer")
                if endpoint.model_tokenizer
                else None
            )
            renderer = Renderer(endpoint, tokenizer, self.separator)

            scores_folder = self._own_scores(endpoint) if is_built_in else self.cache

            def texts(view: str, pool: list[Prompt] | None = None) -> Iterator[list[str]]:
                return (renderer.texts(batch, view, pool) for batch in self.pairs.batches(asked))

            def score(view: str, pool: list[Prompt] | None = None) -> "Scored":
                return score_texts(endpoint, texts(view, pool), 2 * int(asked.sum()), scores_folder)

            pool = prompt_pool(self.pairs.batches(asked)) if ablation else None
            import_meanwhile("scipy.optimize")
            scored = score(view)
            _refuse_nonsense(endpoint, scored, is_built_in)
            variants = {
                "real_prompt": ("with_prompt", None),
                "no_prompt": ("reply_only", None),
                "shuffled_prompt": ("with_prompt", pool),
            }
            ablated = {name: score(*variant).scores for name, variant in variants.items()} if ablation else None

        scores = np.full((len(self.pairs), 2), np.nan)
        scores[asked] = scored.scores.reshape(-1, 2)
        counter = None if is_built_in else tokenizer or self.stand_in_tokenizer
        model = {"name": endpoint.name, "identity": scored.identity, "built_in": is_built_in}
        model |= {"url": named.url and named.shown_url, "protocol": endpoint.protocol, "render": endpoint.render}
        summary = {
            "view": view,
            "model": model,
            **figures(scores, self.pairs, asked),
            "unscored_causes": scored.unscored_causes,
            "sent_sample": [_shortened(text) for text in next(texts(view))[:2]],
            "truncation": counter and count_truncation(texts(view), counter, endpoint.server_max_length, self.cache),
            "probes": _probe_findings(scored.fingerprint, float(np.nanstd(scores))),
            "prompt_ablation": ablated and _ablation(ablated, self.pairs.clusters[asked]),
        }
        return Evaluation(summary, scores)

    def _own_scores(self, endpoint: Endpoint) -> Path:
        """Our simple scorers change with every batch of data and cost nothing, so only the latest scores are kept."""
        folder = self.cache / "own-scores" / endpoint.name / str(endpoint.revision)
        for older in set(folder.parent.glob("*")) - {folder}:
            shutil.rmtree(older)
        return folder

    @contextmanager
    def _reachable(self, endpoint: Endpoint) -> Iterator[tuple[Endpoint, bool]]:
        """The endpoint with a working URL, and whether it is one of our own simple scorers."""
        if endpoint.model is None:
            yield endpoint.model_copy(update={"render": resolved_render(endpoint)}), False
            return

        from rm_pipeline.serving.scorers import loaded_scorer
        from rm_pipeline.serving.server import running

        with loaded_scorer(endpoint.model, self.serving) as scorer, running(scorer, self.serving) as url:
            update = {"url": url, "model_tokenizer": scorer.tokenizer, "revision": scorer.identity}
            update |= {
                "render": scorer.render if endpoint.render == "auto" or not scorer.tokenizer else endpoint.render
            }
            limit = {"server_max_length": scorer.max_length} if scorer.max_length else {}
            yield endpoint.model_copy(update=update | limit), scorer.tokenizer is None


def _refuse_nonsense(endpoint: Endpoint, scored: "Scored", is_built_in: bool) -> None:
    place = f"The reward server {endpoint.name} at {endpoint.shown_url}"
    complete = ~np.isnan(scored.scores).reshape(-1, 2).any(axis=1)
    if not complete.any():
        raise PipelineError(f"{place} scored no pair: {next(iter(scored.unscored_causes))}. Check its limits.")
    constant = float(np.nanmax(scored.scores))
    if is_built_in or constant != np.nanmin(scored.scores):
        return
    if set(scored.fingerprint.scores) <= {constant, None}:
        cause = (
            "A softmax does that to a model with one output, as in SGLang's /v1/classify. Ask for raw scores."
            if constant == 1
            else "Its reward head is probably not loaded, or it reads a padding token. Check the checkpoint."
        )
    elif complete.sum() >= FEWEST_PAIRS_TO_CALL_CONSTANT:
        cause = "Other texts do get other scores, so it probably cuts these before they differ. Raise its length limit."
    else:
        return
    raise PipelineError(f"{place} gives every text the same score, {constant:g}. {cause}")


def _probe_findings(fingerprint: "Fingerprint", spread: float) -> Facts:
    notable = max(NOTABLE_GAP * spread, 1e-5)
    return {
        "repeat_gap": fingerprint.repeat_gap,
        "batch_gap": fingerprint.batch_gap,
        "unrepeatable": fingerprint.repeat_gap > notable,
        "batch_dependent": fingerprint.batch_gap > max(notable, 4 * fingerprint.repeat_gap),
    }


def _ablation(variants: dict[str, np.ndarray], clusters: np.ndarray) -> Facts | None:
    deltas = {name: scores[::2] - scores[1::2] for name, scores in variants.items()}
    rows = ~np.isnan(list(deltas.values())).any(axis=0)
    if not rows.any():
        return None
    wins = {name: (delta[rows] > 0).astype(int) for name, delta in deltas.items()}
    found = {}
    for name, won in wins.items():
        estimate, change = (ClusteredMean.of(values, clusters[rows]) for values in (won, won - wins["real_prompt"]))
        found[name] = {"accuracy": estimate.mean, "interval": estimate.share_interval(), "pairs": len(won)}
        if name != "real_prompt":
            found[name] |= {"change": change.mean, "change_interval": change.difference_interval()}
    return found


def _shortened(text: str) -> str:
    """Keeps both ends, where the special tokens are."""
    half = SAMPLE_CHARACTERS // 2
    return text if len(text) <= SAMPLE_CHARACTERS else f"{text[:half]} […] {text[-half:]}"
