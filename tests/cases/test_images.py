import base64
import io
import struct
import zlib

import pytest
from PIL import Image

from offline_eval import InputError
from offline_eval.media.images import Picture
from tests.cases.writers import delimited, parquet

RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)


def halves():
    image = Image.new("RGB", (64, 32), BLUE)
    image.paste(RED, (0, 0, 32, 32))
    return image


def saved(image, kind="PNG", **options):
    data = io.BytesIO()
    image.save(data, kind, **options)
    return data.getvalue()


def turned(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(halves().transpose(Image.Transpose.ROTATE_90), kind, exif=exif)


def clear(mode):
    image = halves().convert("RGBA")
    image.paste((0, 0, 0, 0), (32, 0, 64, 32))
    return image.convert(mode)


@pytest.mark.parametrize(
    ("data", "left", "right"),
    [
        *((turned(kind), RED, BLUE) for kind in ("JPEG", "PNG", "WEBP")),
        (saved(halves().convert("CMYK"), "JPEG"), RED, BLUE),
        (saved(halves().convert("CMYK"), "TIFF"), RED, BLUE),
        (saved(clear("RGBA")), RED, WHITE),
        (saved(clear("RGBA"), "WEBP"), RED, WHITE),
        (saved(clear("RGBA"), "GIF"), RED, WHITE),
        (saved(clear("LA")), (76,) * 3, WHITE),
        (saved(halves().convert("L")), (76,) * 3, (29,) * 3),
        (saved(Image.new("I;16", (64, 32), 0x8000)), (128,) * 3, (128,) * 3),
    ],
    ids=range(11),
)
def test_an_image_comes_out_as_a_person_sees_it(load, tmp_path, data, left, right):
    (tmp_path / "a.png").write_bytes(data)
    (case,) = load("prompt,image\nWhat is it?,a.png").cases
    seen = Picture.read(case.images[0]).open()
    assert seen.size == (64, 32)
    assert seen.getpixel((8, 16)) == pytest.approx(left, abs=8)
    assert seen.getpixel((56, 16)) == pytest.approx(right, abs=8)


def test_a_file_can_hold_its_images(load):
    png = saved(halves())
    inside = parquet([["question", "image"], ["What?", {"bytes": png, "path": "gone.png"}]])
    uri = "data:image/png;base64," + base64.b64encode(png).decode()
    assert load(inside, "a.parquet").cases[0].images == (png,)
    assert load(delimited([["prompt", "image"], ["What?", uri]])).cases[0].images == (png,)


def test_paths_from_windows_and_another_folder(load, tmp_path):
    (folder := tmp_path / "all" / "pics").mkdir(parents=True)
    halves().save(folder / "Pear.PNG")
    text = "prompt,image\nWhat?,pics\\pear.png"
    assert load(text, images=str(folder.parent)).cases[0].images == (folder / "Pear.PNG",)
    with pytest.raises(InputError, match=r"cases.csv line 2: the image 'pics/pear.png' is not a"):
        load(text)


@pytest.mark.parametrize("cell", ["https://example.invalid/a.png", "s3://b/a.png", r"\\nas\a.png"])
def test_an_address_is_refused(load, cell):
    with pytest.raises(InputError, match=r"line 2: .* nothing is fetched"):
        load(f"prompt,image\nWhat?,{cell}")


def test_too_many_pixels_are_refused_from_the_header(load, tmp_path):
    png = saved(halves())
    header = b"IHDR" + struct.pack(">II", 11_000, 11_000) + png[24:29]
    (tmp_path / "a.png").write_bytes(
        png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    )
    with pytest.raises(InputError, match=r"line 2: .*limit"):
        load("prompt,image\nWhat?,a.png")


def test_a_damaged_image_is_named_before_the_sweep(load, tmp_path):
    (tmp_path / "a.png").write_text("<html>Not found</html>")
    assert "image is damaged: line 2" in load("prompt,image\nWhat?,a.png").notes[0]


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "WEBP", "PNG"])
def test_each_page_or_frame_is_an_image(load, tmp_path, kind):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in (RED, BLUE))
    (tmp_path / "a.png").write_bytes(saved(first, kind, save_all=True, append_images=[second]))
    loaded = load("prompt,image\nWhat?,a.png")
    colours = [Picture.read(image).open().getpixel((4, 4)) for image in loaded.cases[0].images]
    assert colours == [pytest.approx(RED, abs=8), pytest.approx(BLUE, abs=8)]
    assert "each page or frame of a file as an image: line 2 (2 images)" in loaded.notes[0]


def test_too_many_frames_are_refused(load, tmp_path):
    first, *rest = (Image.new("L", (4, 4), shade) for shade in range(33))
    first.save(tmp_path / "a.tiff", save_all=True, append_images=rest)
    with pytest.raises(InputError, match=r"line 2: .*limit of 32 pages or frames"):
        load("prompt,image\nWhat?,a.tiff")
