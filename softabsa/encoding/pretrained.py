"""Loading of PyTorch models and device selection. Requires the `train` extra."""

from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from softabsa.encoding.model_files import (
    WEIGHT_DELTA_FILE,
    apply_weight_delta,
    fetch_model,
    read_base_model_name,
)
from softabsa.exceptions import SoftabsaError
from softabsa.utils.arrays import Floats


def load_pretrained_model(model: str) -> tuple[Any, Any]:
    """Return the tokenizer and float32 torch module of `model`, a Hugging Face name or directory.

    A directory with WEIGHT_DELTA_FILE stores only the difference from a base model's weights.
    """
    if (delta_file := Path(model) / WEIGHT_DELTA_FILE).is_file():
        tokenizer, network = load_pretrained_model(read_base_model_name(delta_file))
        apply_weight_delta(get_network_weights(network), delta_file)
        return tokenizer, network
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    directory = fetch_model(model)
    try:
        network = transformers.AutoModel.from_pretrained(
            directory,
            use_safetensors=True,
            dtype=torch.float32,
            attn_implementation="eager",  # fused attention is slower on short texts
        )
        return transformers.AutoTokenizer.from_pretrained(directory), network.eval()
    except (OSError, ValueError, SafetensorError) as error:
        raise SoftabsaError(f"Cannot read the model {model!r}: {error}") from error


def get_network_weights(network: torch.nn.Module) -> dict[str, Floats]:
    """Return the parameters of the neural `network`, on the CPU, as arrays that share memory."""
    return {name: tensor.detach().numpy() for name, tensor in network.named_parameters()}


def select_training_device() -> torch.device:
    """Return the GPU if a test multiplication succeeds on it, and otherwise the CPU.

    `torch.cuda.is_available` is also true for a GPU that the torch build has no kernels for.
    """
    if torch.cuda.is_available():
        try:
            matrix = torch.ones(2, 2, device="cuda")
            (matrix @ matrix).cpu()
        except RuntimeError:
            return torch.device("cpu")
        return matrix.device
    return torch.device("cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16; emulation is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())
