import random
from base64 import b64decode, b64encode
from io import BytesIO

import pytest
from PIL import Image as pillow

from fc_agent import Frame
from fc_agent.workspace.images import UnusableImage, fit, looks_like_image
from fc_core.events import ToolFinished
from fc_core.messages import Image, ToolCall, UserMessage
from support.embedding import Model, agent_for, seen
from support.provider import Provider, call


def picture(kind="PNG", size=(40, 20), mode="RGB", colour="red", **options):
    pillow.new(mode, size, colour).save(buffer := BytesIO(), kind, **options)
    return buffer.getvalue()


def opened(image):
    return pillow.open(BytesIO(b64decode(image.data)))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "ICO"])
def test_any_format_becomes_png_or_jpeg_and_then_stays(kind):
    data = picture(kind, (32, 32))
    image = fit(data, "x").image
    assert looks_like_image(data)
    assert image.media_type == ("image/jpeg" if kind == "JPEG" else "image/png") == opened(image).get_format_mimetype()
    assert opened(image).convert("RGB").getpixel((5, 5))[0] > 240
    assert fit(b64decode(image.data), "x").image == image


def test_heavy_and_wide_images_are_shrunk():
    pillow.frombytes("RGBA", (1300, 1300), random.Random(0).randbytes(4 * 1300**2)).save(noise := BytesIO(), "PNG")
    assert noise.tell() > 6e6
    assert len(b64decode(fit(noise.getvalue(), "x").image.data)) <= 2 * 2**20
    assert opened(fit(picture(size=(9000, 90)), "x").image).size == (2000, 20)


def test_exif_rotation_and_sixteen_bits():
    exif = pillow.Exif()
    exif[0x0112] = 6
    assert opened(fit(picture("JPEG", exif=exif), "x").image).size == (20, 40)
    assert opened(fit(picture(mode="I;16", colour=257 * 100), "x").image).getpixel((0, 0)) == 100


def test_a_png_with_damaged_metadata_is_still_a_picture():
    data = picture(dpi=(72, 72))
    at = data.index(b"pHYs") + 4
    assert opened(fit(data[:at] + b"?" + data[at + 1 :], "x").image).getpixel((0, 0)) == (255, 0, 0)


def test_bad_images_are_refused():
    with pytest.raises(UnusableImage, match="million pixels"):
        fit(picture(size=(10_000, 10_000), mode="1", colour=0), "x")
    for data in (picture()[:60], b"", b"<svg/>"):
        with pytest.raises(UnusableImage, match="damaged"):
            fit(data, "x")
    assert not looks_like_image(b"GIF89a is a format.\n")


@pytest.mark.anyio
async def test_the_api_fits_images_and_a_blind_model_is_told(tmp_path):
    model = Model(ToolCall("1", "read", {"file_path": "a.txt"}))
    async with agent_for(tmp_path, model, {"vision": False}) as agent:
        (agent.cwd / "a.txt").write_bytes(picture())
        with pytest.raises(ValueError, match="Image 1 is damaged"):
            await agent.run(UserMessage("Look", (Image("image/png", "AAAA"),)))
        await agent.run(UserMessage("Look", (Image("image/gif", b64encode(picture(size=(4000, 40))).decode()),)))
    (image,) = model.requests[0].messages[-1].images
    assert (image.media_type, opened(image).size) == ("image/png", (2000, 20))
    (result,) = seen(agent, ToolFinished)
    assert "cannot see images" in result.output and not result.images
    assert sum("not known to see" in frame.text for frame in seen(agent, Frame)) == 2


@pytest.mark.parametrize("dialect", ["anthropic", "openai-chat"])
def test_images_reach_the_model_and_replay(cli, tmp_path, dialect):
    cli.settings(vision=True)
    cli.write("a.png", picture())
    cli.write("b.png", picture("BMP", (3000, 30)))
    with Provider([call("read", file_path="b.png"), "Red."]) as provider:
        options = ("--image", "a.png", "--image", "b.png", "--record", tmp_path / "rec")
        done = cli.run(provider, *options, "Look", dialect=dialect)
        missing = cli.run(provider, "--image", "none.png", "Look")
    assert "3000x30 pixels, shrunk to 2000x20" in done.events("tool/result")[0]["output"]
    assert [sum(len(each.get("images", ())) for each in request.messages) for request in provider.requests] == [2, 3]
    assert "Identical" in cli("replay", tmp_path / "rec").stdout
    assert missing.returncode == 2 and "none.png" in missing.stderr
