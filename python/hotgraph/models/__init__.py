"""Models written over `hotgraph.ops`."""

from hotgraph.models._autoencoder_kl import AutoencoderKL, Posterior
from hotgraph.models._vae_config import AutoencoderConfig

__all__ = ["AutoencoderConfig", "AutoencoderKL", "Posterior"]
