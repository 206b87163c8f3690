"""The pool file's schema. `modi.pool_file` reads one from disk."""

from modi.config.keys import KeyConfig, Quota
from modi.config.models import (
    DEFAULT_FUSER,
    EmbeddingConfig,
    FuserConfig,
    ModelConfig,
    ModelPrices,
    Prices,
    RankerConfig,
)
from modi.config.pool import ENSEMBLE_NAME, PoolConfig
from modi.config.service import AutopilotConfig, CacheConfig, CaptureConfig, ServerConfig, StorageConfig

__all__ = [
    "DEFAULT_FUSER",
    "ENSEMBLE_NAME",
    "AutopilotConfig",
    "CacheConfig",
    "CaptureConfig",
    "EmbeddingConfig",
    "FuserConfig",
    "KeyConfig",
    "ModelConfig",
    "ModelPrices",
    "PoolConfig",
    "Prices",
    "Quota",
    "RankerConfig",
    "ServerConfig",
    "StorageConfig",
]
