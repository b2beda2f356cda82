"""Scoring detections: COCO AP, and VOC's two forms of AP."""
