"""The settings of the pixel pipeline."""

from dataclasses import dataclass

from daliload.base.errors import check_choice, check_count, check_flags, check_fraction, parse_bytes

OWN_SETTINGS = ("cache_bytes", "cpu_resize", "cpu_reduce")  # The others are those of DALI's decoder on a GPU.
# The memory that these ask for serves only the decoding of JPEGs. It is no limit: more is taken when it is needed.
RESERVATIONS = ("preallocate_height_hint", "preallocate_width_hint", "device_memory_padding", "host_memory_padding")


@dataclass(frozen=True, kw_only=True)
class Decoder:
    """How images are decoded and resized. All but the last three apply to a GPU alone, and are DALI's own settings.

    Args:
        hw_decoder_load: The share of JPEGs that go to the hardware decoder. `daliload bench sweep=true` tunes it.
        jpeg_fancy_upsampling: Upsample colour as libjpeg does, which keeps GPU pixels close to the CPU's.
        preallocate_height_hint, preallocate_width_hint: The largest image to expect. Saves stalls; 0 grows as needed.
        device_memory_padding, host_memory_padding: The bytes that each thread reserves for each field that has JPEGs.
        affine: Pin the decoder's threads to cores. Ranks that share a node would pin theirs to the same ones.
        cpu_resize: On the CPU, "fused" is one compiled kernel, and "dali" resizes with the operators that a GPU runs.
        cpu_reduce: With "fused", decode a JPEG of over 2 megapixels at a reduced scale where its crops allow.
        cache_bytes: Keep up to this much of decoded images, such as "200GB", in the source's `cache_dir`. A node's
            ranks and later runs share them, and the batches stay the same. A GPU still decodes its JPEGs. 0 is off.
    """

    hw_decoder_load: float = 0.65
    jpeg_fancy_upsampling: bool = True
    preallocate_height_hint: int = 0
    preallocate_width_hint: int = 0
    device_memory_padding: int = 16 * 2**20
    host_memory_padding: int = 8 * 2**20
    affine: bool = False
    cpu_resize: str = "fused"
    cpu_reduce: bool = True
    cache_bytes: int | float | str | None = 0

    def __post_init__(self) -> None:
        check_fraction("hw_decoder_load", self.hw_decoder_load)
        check_flags(jpeg_fancy_upsampling=self.jpeg_fancy_upsampling, affine=self.affine, cpu_reduce=self.cpu_reduce)
        check_choice("cpu_resize", self.cpu_resize, ("fused", "dali"))
        for name in RESERVATIONS:
            check_count(name, getattr(self, name), 0)
        self.cache_limit()

    def cache_limit(self) -> int:
        """`cache_bytes` as a number."""
        return parse_bytes("cache_bytes", self.cache_bytes) if self.cache_bytes else 0
