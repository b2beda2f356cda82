# What the two papers report, by the config that stands for each row.
# Chen et al., 2021, Tables 1 to 4: VOC07 mAP. Bhattacharjee et al., 2020, Tables 1 to 5.
i3net-clipart:
  pair: voc_to_clipart
  folder: ssd300
  mAP:
    {source-only: 26.7, dann: 31.8, dt-pl: 32.7, wst: 33.8, bsr: 34.0, swda: 34.7, bsr-wst: 35.7,
    htcn: 35.8, i3net-no-dcbr: 36.0, i3net-no-copm: 36.6, i3net-no-rjca: 35.9,
    i3net-dcbr-no-dynamic: 37.3, i3net-dcbr-no-balance: 37.1, i3net-copm-no-category: 36.8,
    i3net-copm-mmd: 34.9, i3net-copm-adversarial: 37.0, i3net-rjca-one-level: 36.6,
    i3net-rjca-no-consistency: 37.4, i3net: 37.8}
i3net-watercolor:
  pair: voc_to_watercolor
  folder: ssd300
  mAP:  # Table 4 gives the whole method 51.8
    {source-only: 47.1, dann: 41.5, bsr: 48.6, wst: 49.2, swda: 49.5, bsr-wst: 49.9, htcn: 50.1,
    i3net-no-dcbr: 50.5, i3net-no-copm: 50.9, i3net-no-rjca: 50.2, i3net-dcbr-no-dynamic: 51.4,
    i3net-dcbr-no-balance: 51.0, i3net-copm-no-category: 51.1, i3net-copm-mmd: 48.4,
    i3net-copm-adversarial: 50.7, i3net-rjca-one-level: 50.8, i3net-rjca-no-consistency: 51.5,
    i3net: 51.5}
i3net-comic:
  pair: voc_to_comic
  folder: ssd300
  mAP:
    {source-only: 21.9, dann: 22.5, bsr: 25.5, wst: 25.4, bsr-wst: 26.8, swda: 27.6, htcn: 27.8,
    i3net-no-dcbr: 28.5, i3net-no-copm: 28.9, i3net-no-rjca: 28.3, i3net-dcbr-no-dynamic: 29.2,
    i3net-dcbr-no-balance: 29.3, i3net-copm-no-category: 29.0, i3net-copm-mmd: 27.0,
    i3net-copm-adversarial: 29.8, i3net-rjca-one-level: 29.1, i3net-rjca-no-consistency: 29.4,
    i3net: 30.1}
dunit-comic:
  pair: voc_to_comic
  folder: dunit
  mAP: {cyclegan: 23.5, daf: 23.2, darl: 34.5, daod: 36.4, no-consistency: 39.4, dunit: 40.2}
dunit-kitti:
  pair: kitti_to_cityscapes
  folder: dunit
  mAP: {cyclegan: 31.2, daf: 38.5, darl: 45.3, daod: 46.1, no-consistency: 47.2, dunit: 54.1}
dunit-night:
  pair: init_sunny_to_night
  folder: dunit
  IS:
    {cyclegan: 1.026, unit: 1.030, munit: 1.278, drit: 1.224, init: 1.118, no-consistency: 1.216,
    faster-rcnn: 1.223, focal-0.5-2: 1.255, focal-1-1: 1.230, dunit: 1.259}
  CIS:
    {cyclegan: 0.014, unit: 0.082, munit: 1.159, drit: 1.058, init: 1.060, no-consistency: 1.049,
    faster-rcnn: 1.058, focal-0.5-2: 1.163, focal-1-1: 1.104, dunit: 1.166}
  LPIPS:
    {cyclegan: 0.016, unit: 0.067, munit: 0.292, drit: 0.231, init: 0.330, no-consistency: 0.322,
    dunit: 0.338, real images: 0.573}
dunit-rainy:
  pair: init_sunny_to_rainy
  folder: dunit
  IS:
    {cyclegan: 1.073, unit: 1.075, munit: 1.146, drit: 1.207, init: 1.152, no-consistency: 1.138,
    faster-rcnn: 1.208, focal-0.5-2: 1.223, focal-1-1: 1.213, dunit: 1.225}
  CIS:
    {cyclegan: 0.011, unit: 0.097, munit: 1.012, drit: 1.007, init: 1.036, no-consistency: 1.002,
    faster-rcnn: 1.008, focal-0.5-2: 1.025, focal-1-1: 1.017, dunit: 1.029}
  LPIPS:
    {cyclegan: 0.008, unit: 0.062, munit: 0.239, drit: 0.173, init: 0.267, no-consistency: 0.252,
    dunit: 0.298, real images: 0.489}
dunit-cloudy:
  pair: init_sunny_to_cloudy
  folder: dunit
  IS:
    {cyclegan: 1.097, unit: 1.134, munit: 1.095, drit: 1.104, init: 1.142, no-consistency: 1.108,
    faster-rcnn: 1.104, focal-0.5-2: 1.144, focal-1-1: 1.113, dunit: 1.149}
  CIS:
    {cyclegan: 0.014, unit: 0.081, munit: 1.008, drit: 1.025, init: 1.040, no-consistency: 1.009,
    faster-rcnn: 1.025, focal-0.5-2: 1.031, focal-1-1: 1.027, dunit: 1.033}
  LPIPS:
    {cyclegan: 0.011, unit: 0.068, munit: 0.211, drit: 0.166, init: 0.224, no-consistency: 0.203,
    dunit: 0.225, real images: 0.465}
