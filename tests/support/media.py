"""Real images and sounds, each different from the others."""

import io
import random

import numpy as np
import soundfile
from PIL import Image


def image(seed, format="PNG", frames=1):
    rng = random.Random(seed)
    first, *others = (Image.frombytes("RGB", (24, 16), rng.randbytes(24 * 16 * 3)) for _ in range(frames))
    first.save(buffer := io.BytesIO(), format, **({"save_all": True, "append_images": others} if others else {}))
    return buffer.getvalue()


def sound(seed, format="WAV", rate=16_000, samples=800):
    noise = np.random.default_rng(seed).uniform(-0.5, 0.5, samples)
    soundfile.write(buffer := io.BytesIO(), noise, rate, format=format)
    return buffer.getvalue()


def sentence(seed, words=15):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("etaoinshrdlu", k=rng.randint(3, 8))) for _ in range(words)).capitalize() + "."
