"""AP, and the metrics of translators."""
