"""A rule for `data-check`: each box of a COCO annotation file lies inside its image."""

from collections.abc import Iterator

import releasebuild as rb

TOLERANCE = 1  # pixels, because tools round the corners


class BoxOutsideImage(rb.RowRule):
    """A COCO box reaches outside its image."""

    name = "box-outside-image"
    hint = "a COCO box is [x, y, width, height], in pixels"

    def check_row(self, row: rb.Row) -> Iterator[rb.Finding]:
        coco = row.values.get("json", row.values)  # a JSON document is one row
        if not isinstance(coco, dict) or not coco.keys() >= {"images", "annotations"}:
            return
        images = {image["id"]: image for image in coco["images"]}
        for box in (each for each in coco["annotations"] if each.get("bbox")):
            x, y, width, height = box["bbox"]
            if (image := images.get(box["image_id"])) is None:
                yield rb.Finding(f"box {box['id']} is in image {box['image_id']}, which is not listed")
            elif max(-x, -y, x + width - image["width"], y + height - image["height"]) > TOLERANCE:
                yield rb.Finding(f"box {box['id']} reaches outside {image['file_name']}: {box['bbox']}")


@rb.hookimpl
def releasebuild_rules() -> list[type[rb.Rule]]:
    return [BoxOutsideImage]
