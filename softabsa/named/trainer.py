"""PyTorch fine-tuning of a BERT-family transformer and its readout: training loop and loss.

See `softabsa.named.readout` for the terms "label" and "output".
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, normalize
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader

from softabsa.encoding.model_files import MAX_TOKENS
from softabsa.encoding.pretrained import has_bfloat16, load_pretrained_model, select_training_device
from softabsa.named.augmentation import MAX_PARTS, augment_parts, combine_targets, group_rows
from softabsa.named.readout import OutputLayout, Readout
from softabsa.utils.arrays import Floats, Ints, ProgressCallback, ignore_progress

MIN_STEPS_PER_EPOCH = 30
PREDICTION_BATCH_SIZE = 256
N_GPU_LOADER_PROCESSES = 4
WARM_UP_FRACTION = 0.06
MAX_GRADIENT_NORM = 1.0
MIN_PRIOR_PROBABILITY = 0.001
VECTOR_LOGIT_SCALE = 16  # unit vectors would need very large weights to give confident logits
# The weights of the auxiliary losses. The linear term must also predict alone, for clauses.
VECTOR_LOSS_WEIGHT, ATTENTION_LOSS_WEIGHT, BOUNDARY_LOSS_WEIGHT = 0.3, 0.3, 0.2


@dataclass(frozen=True)
class Hyperparameters:
    """The settings of one training run."""

    epochs: int
    word_learning_rate: float = 5e-4
    layer_learning_rate: float = 1.2e-4
    readout_learning_rate: float = 2e-3
    tokens_per_step: int = 512
    concatenation_rate: float = 0.2
    drift_loss_weight: float = 2.0
    """Penalises cosine distance from the initial embeddings. Training on labels alone would remove
    the finer distinctions that discovery, topics and search depend on."""
    has_dropout: bool = False


class Batch(NamedTuple):
    """The inputs and targets of one optimiser step, with one row per augmented text."""

    tokens: Tensor
    targets: Tensor
    rows: Tensor
    """Shape (texts, MAX_PARTS): the example of each part, padded with that of the first."""
    part_indices: Tensor
    """Per token, the index of its part."""
    is_label_in_part: Tensor
    """Shape (texts, MAX_PARTS, labels). True also if that is unknown."""
    is_statement_start: Tensor


class TrainableReadout(torch.nn.Module):
    """The PyTorch counterpart of `Readout`."""

    label_indices: Tensor

    def __init__(self, readout: Readout, layout: OutputLayout) -> None:
        super().__init__()
        self.layout = layout
        self.register_buffer("label_indices", torch.tensor(layout.label_indices))
        # A weight is an offset from its initial value, times a scale that equalises step sizes.
        self.initial_weights = torch.nn.ParameterDict(vars(_convert_readout(readout, torch.tensor)))
        self.initial_weights.requires_grad_(False)
        self.offsets = torch.nn.ParameterDict(
            {name: torch.zeros_like(tensor) for name, tensor in self.initial_weights.items()}
        )

    def get_weights(self) -> dict[str, Tensor]:
        """Return the current weights, by field name of `Readout`."""
        offsets = dict(self.offsets.items())
        vector_offsets = offsets["vector_weights"]
        offsets["vector_weights"] = torch.cat(
            [VECTOR_LOGIT_SCALE * vector_offsets[:-1], vector_offsets[-1:]]
        )
        # An update of the overall polarity applies to every aspect, so rare ones also benefit.
        columns = self.layout.polarities
        for name in ("vector_weights", "value_weights"):
            shared_offsets = torch.zeros_like(offsets[name])
            shared_offsets[:, columns.start : columns.stop - 1] = offsets[name][:, columns][:, -1:]
            offsets[name] = offsets[name] + shared_offsets
        return {name: self.initial_weights[name] + offset for name, offset in offsets.items()}

    def forward(
        self, states: Tensor, vectors: Tensor, is_word: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the logits, their linear term, the attention and the boundary logits."""
        weights = self.get_weights()
        vector_logits = vectors @ weights["vector_weights"][:-1] + weights["vector_weights"][-1]
        scores = (states @ weights["query_weights"]).masked_fill(~is_word[..., None], -1e4)
        attention = scores.softmax(dim=1)
        values = states @ weights["value_weights"]
        logits = vector_logits + (attention[..., self.label_indices] * values).sum(dim=1)
        boundary_weights = weights["boundary_weights"]
        return (
            logits,
            vector_logits,
            attention,
            states @ boundary_weights[:-1] + boundary_weights[-1],
        )


class EncoderTrainer:
    """Fine-tunes the transformer `model`, a Hugging Face name or a directory, and a readout.

    `targets` has a row per text and a column per output of `layout`: a probability, or NaN if it is
    unknown. `fallback_columns` are as in `combine_targets`. `vectors` are the embeddings of `texts`
    under `model`, which ONNX Runtime computes faster than PyTorch does on a CPU.
    """

    def __init__(
        self,
        model: str,
        texts: Sequence[str],
        targets: Floats,
        layout: OutputLayout,
        fallback_columns: Sequence[int] = (),
        vectors: Floats | None = None,
    ) -> None:
        self.texts, self.targets, self.layout = texts, targets, layout
        self.fallback_columns = np.array(fallback_columns, int)
        self.device = select_training_device()
        self.tokenizer, self.network = load_pretrained_model(model)
        self.network.to(self.device)
        self.initial_vectors = (
            self._map_texts(texts, lambda _, vectors, __: vectors)
            if vectors is None
            else torch.tensor(vectors, device=self.device)
        )
        tokenised = self.tokenizer(list(texts), truncation=True, max_length=MAX_TOKENS)
        self.token_counts = [len(ids) - 2 for ids in tokenised["input_ids"]]  # without special ones
        readout = build_initial_readout(self.initial_vectors.cpu().numpy(), targets, layout)
        self.readout = TrainableReadout(readout, layout).to(self.device)

    def copy_readout(self, source: Readout, source_layout: OutputLayout) -> None:
        """Continue from the weights of `source`, for the outputs that both layouts have.

        A new aspect starts with the overall polarity's linear weights.
        """
        readout, layout = self.get_readout(), self.layout
        overall_weights = source.vector_weights[:, source_layout.polarities][:, -1:]
        readout.vector_weights[:, layout.polarities] = overall_weights
        _, columns, source_columns = np.intersect1d(
            layout.output_names, source_layout.output_names, return_indices=True
        )
        readout.vector_weights[:, columns] = source.vector_weights[:, source_columns]
        readout.value_weights[:, columns] = source.value_weights[:, source_columns]
        source_queries = source.query_weights[:, source_layout.label_indices[source_columns]]
        readout.query_weights[:, layout.label_indices[columns]] = source_queries
        readout.boundary_weights[:] = source.boundary_weights
        self.readout = TrainableReadout(readout, layout).to(self.device)

    def train(
        self,
        settings: Hyperparameters,
        seed: int,
        progress: ProgressCallback = ignore_progress,
        sampling_rates: Floats | None = None,
    ) -> None:
        """Train the transformer and the readout in place.

        `sampling_rates` is the expected number of times that each text occurs per epoch (1).
        """
        rng = random.Random(seed)
        torch.manual_seed(seed)
        rates = np.ones(len(self.texts)) if sampling_rates is None else sampling_rates
        steps = [
            (groups, rng.getrandbits(32))
            for _ in range(settings.epochs)
            for groups in self._generate_epoch(settings, rates, rng)
        ]
        is_gpu = self.device.type == "cuda"
        word_embeddings, layer_parameters = _unfreeze_parameters(self.network, is_sparse=not is_gpu)
        optimisers = [
            (torch.optim.Adam if is_gpu else torch.optim.SparseAdam)(
                [word_embeddings], settings.word_learning_rate
            ),
            torch.optim.Adam(layer_parameters, settings.layer_learning_rate, fused=True),
            torch.optim.Adam(
                self.readout.offsets.parameters(), settings.readout_learning_rate, fused=True
            ),
        ]
        schedulers = [
            LambdaLR(optimiser, lambda step: _compute_rate_factor((step + 0.5) / len(steps)))
            for optimiser in optimisers
        ]
        batches: DataLoader[Batch] = DataLoader(
            steps,  # type: ignore[arg-type]
            batch_size=None,
            collate_fn=self._build_batch,  # type: ignore[arg-type]
            num_workers=N_GPU_LOADER_PROCESSES * is_gpu,
        )
        self.network.train(settings.has_dropout)
        for step, batch in enumerate(batches, start=1):
            batch = Batch(*(tensor.to(self.device) for tensor in batch))
            (self._compute_loss(batch, settings) / settings.tokens_per_step).backward()
            torch.nn.utils.clip_grad_norm_(layer_parameters, MAX_GRADIENT_NORM)
            for scheduler in schedulers:
                scheduler.optimizer.step()
                scheduler.optimizer.zero_grad()
                scheduler.step()
            progress(step / len(steps))
        self.network.eval()

    def predict_logits(self, texts: Sequence[str]) -> Floats:
        """Return the logits of `texts`, with one column per output."""
        return self._map_texts(texts, lambda *inputs: self.readout(*inputs)[0]).cpu().numpy()

    def get_readout(self) -> Readout:
        """Return the trained readout."""
        readout = Readout(**self.readout.get_weights())  # type: ignore[arg-type]
        return _convert_readout(readout, lambda tensor: tensor.detach().cpu().contiguous().numpy())

    def _generate_epoch(
        self, settings: Hyperparameters, sampling_rates: Floats, rng: random.Random
    ) -> Iterator[list[list[int]]]:
        """Yield the `group_rows` groups of each step, of similar lengths to reduce padding."""
        # Stochastic rounding: a rate of 1.5 gives 1 or 2 with equal probability.
        repeat_counts = [int(rate + rng.random()) for rate in sampling_rates.tolist()]
        rows = np.arange(len(self.texts)).repeat(repeat_counts).tolist()
        token_counts = self.token_counts
        groups = list(group_rows(rows, token_counts, settings.concatenation_rate, rng))
        lengths = np.array([2 + sum(token_counts[row] for row in group) for group in groups])
        # The noise mixes texts of similar lengths, since a text's length is related to its labels.
        order = np.argsort(lengths * [rng.uniform(0.94, 1.06) for _ in groups])
        n_steps = max(int(lengths.sum()) // settings.tokens_per_step, MIN_STEPS_PER_EPOCH)
        step_indices = (lengths[order].cumsum() - 1) * n_steps // lengths.sum()
        steps = np.split(order, np.flatnonzero(np.diff(step_indices)) + 1)
        for indices in rng.sample(steps, len(steps)):
            yield [groups[index] for index in indices.tolist()]

    def _build_batch(self, step: tuple[list[list[int]], int]) -> Batch:
        """Build the batch of `step`: its groups of rows, and the seed of their augmentation."""
        groups, rng = step[0], random.Random(step[1])
        texts = [augment_parts([self.texts[row] for row in group], rng) for group in groups]
        encoding = self._tokenise([text.text for text in texts], return_offsets_mapping=True)
        token_offsets = encoding["offset_mapping"][..., :1]  # the shape (texts, tokens, 1)
        rows = np.array([(group + MAX_PARTS * group[:1])[:MAX_PARTS] for group in groups])
        part_offsets = _pad_offsets([text.part_offsets[1:] for text in texts])
        statement_offsets = _pad_offsets([text.statement_offsets for text in texts])
        part_targets, layout = self.targets[rows].astype(np.float32), self.layout
        is_padding = np.arange(MAX_PARTS) >= np.array([*map(len, groups)])[:, None]
        part_targets[is_padding, layout.polarities] = np.nan  # so that it has no weight in the mean
        arrays = (
            encoding["input_ids"],
            combine_targets(part_targets, layout, self.fallback_columns),
            rows,
            (token_offsets >= part_offsets).sum(axis=2),
            ~(np.delete(part_targets, layout.polarities, axis=2) < 0.2),
            (token_offsets == statement_offsets).any(axis=2),
        )
        return Batch(*map(torch.tensor, arrays))

    def _compute_loss(self, batch: Batch, settings: Hyperparameters) -> Tensor:
        """Return the sum of the losses over the texts of `batch`."""
        states, vectors, is_word = self._run_network(batch.tokens)
        logits, vector_logits, attention, boundary_logits = self.readout(states, vectors, is_word)
        layout, targets = self.layout, batch.targets.nan_to_num()
        weights = (~batch.targets.isnan()).float()
        weights[:, layout.polarities] *= targets[:, layout.mentions]
        label_targets = torch.cat([targets[:, layout.mentions], targets[:, layout.problems]], dim=1)
        is_evidence = batch.is_label_in_part.take_along_dim(batch.part_indices[..., None], dim=1)
        evidence_attention = (attention * is_evidence).sum(dim=1).clamp(min=1e-6)
        initial_vectors = normalize(self.initial_vectors[batch.rows].sum(dim=1))
        is_single_part = (batch.rows == batch.rows[:, :1]).all(dim=1)

        def sum_cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
            return binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")

        loss: Tensor = (
            sum_cross_entropy(logits, targets, weights)
            + VECTOR_LOSS_WEIGHT * sum_cross_entropy(vector_logits, targets, weights)
            - ATTENTION_LOSS_WEIGHT * ((label_targets > 0.5) * evidence_attention.log()).sum()
            + BOUNDARY_LOSS_WEIGHT
            * sum_cross_entropy(boundary_logits, batch.is_statement_start.float(), is_word.float())
            + settings.drift_loss_weight
            * (is_single_part * (1 - (vectors * initial_vectors).sum(dim=1))).sum()
        )
        return loss

    def _tokenise(self, texts: Sequence[str], **options: bool) -> Any:
        return self.tokenizer(
            list(texts),
            truncation=True,
            max_length=MAX_TOKENS,
            padding=True,
            return_tensors="np",
            **options,
        )

    def _run_network(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the token states, the embeddings, and a mask without padding or special tokens."""
        is_token = tokens != self.tokenizer.pad_token_id
        with torch.autocast(self.device.type, torch.bfloat16, enabled=has_bfloat16(self.device)):
            states = self.network(tokens, attention_mask=is_token).last_hidden_state.float()
        is_word = is_token & is_token.roll(-1, dims=1)
        is_word[:, 0] = is_word[:, -1] = False
        return states, normalize((states * is_token[..., None]).sum(dim=1)), is_word

    @torch.no_grad()
    def _map_texts(self, texts: Sequence[str], function: Any) -> Tensor:
        """Apply `function` to the results of `_run_network`, and return one row per text."""
        batches = list(batched(np.argsort([*map(len, texts)]).tolist(), PREDICTION_BATCH_SIZE))  # noqa: B911
        outputs = []
        for rows in batches:
            tokens = self._tokenise([texts[row] for row in rows])["input_ids"]
            outputs.append(function(*self._run_network(torch.tensor(tokens, device=self.device))))
        return torch.cat(outputs)[torch.tensor(np.argsort([*chain(*batches)]))]


def build_initial_readout(vectors: Floats, targets: Floats, layout: OutputLayout) -> Readout:
    """Initialise each label's linear weights to the direction of its examples' centroid.

    Gradients from a randomly initialised readout would degrade the transformer.
    """
    targets = np.nan_to_num(targets.astype(np.float32))
    centre = vectors.mean(axis=0)
    directions = (vectors - centre).T @ targets
    directions *= 0.7 / np.linalg.norm(directions, axis=0).clip(1e-9)
    priors = targets.mean(axis=0).clip(MIN_PRIOR_PROBABILITY, 1 - MIN_PRIOR_PROBABILITY)
    weights = VECTOR_LOGIT_SCALE * np.vstack([directions, -centre @ directions])
    weights[-1] += np.log(priors / (1 - priors))
    weights[:, layout.polarities] = 0
    return Readout(
        vector_weights=weights,
        query_weights=np.delete(directions, layout.polarities, axis=1) / 2,
        value_weights=np.zeros_like(directions),
        boundary_weights=np.append(np.zeros_like(centre), np.float32(-3)),
    )


def _convert_readout(readout: Readout, convert: Any) -> Readout:
    return Readout(**{name: convert(weights) for name, weights in vars(readout).items()})


def _pad_offsets(offsets: list[list[int]]) -> Ints:
    """Return `offsets` with the shape (texts, 1, offsets), padded with one beyond any text."""
    width = max(map(len, offsets))
    return np.array([[row + [2**30] * (width - len(row))] for row in offsets], int)


def _unfreeze_parameters(
    network: Any, is_sparse: bool
) -> tuple[torch.nn.Parameter, list[torch.nn.Parameter]]:
    """Make only the word embeddings and the transformer layers trainable, and return both.

    Sparse gradients of the embeddings are faster on a CPU, because a step updates few rows.
    """
    network.requires_grad_(False)
    embeddings = network.get_input_embeddings().requires_grad_(True)
    embeddings.sparse = is_sparse
    layers = next(module for module in network.modules() if isinstance(module, torch.nn.ModuleList))
    return embeddings.weight, list(layers.requires_grad_(True).parameters())


def _compute_rate_factor(fraction_done: float) -> float:
    """Return the learning-rate multiplier: linear warm-up, then linear decay to zero."""
    return max(
        min(fraction_done / WARM_UP_FRACTION, (1 - fraction_done) / (1 - WARM_UP_FRACTION)), 0
    )
