# Seven components: from all to all at four concentrations; from rgb; from captions; from their T5 embeddings.
sampling_weights: [1.0, 1.0, 1.0, 1.0, 1.0, 0.5, 0.5]
alphas_mixture:
  rgb@224:
    input_alphas: [0.01, 0.1, 1.0, 10.0, 1000.0, 0.05, 0.05]
    target_alphas: 0.0
  caption:
    input_alphas: [0.01, 0.1, 1.0, 10.0, 0.0, 5.0, 0.0]
    target_alphas: [0.01, 0.1, 1.0, 10.0, 0.5, 0.0, 0.5]
    keep: [random, random, random, random, random, all, random]
  t5_caption:
    input_alphas: [0.01, 0.1, 1.0, 10.0, 0.0, 0.0, 5.0]
    target_alphas: [0.01, 0.1, 1.0, 10.0, 0.5, 0.5, 0.0]
    keep: [random, random, random, random, random, random, all]
  det: &others
    input_alphas: [0.01, 0.1, 1.0, 10.0, 0.0, 0.05, 0.05]
    target_alphas: [0.01, 0.1, 1.0, 10.0, 0.5, 0.5, 0.5]
  color_palette: {<<: *others, keep: binary}
  metadata: *others
  human_poses: *others
  sam_instance: *others
  tok_rgb@224: *others
  tok_depth@224: *others
  tok_normal@224: *others
  tok_semseg@224: *others
  tok_clip@224: *others
  tok_canny_edge@224: *others
  tok_sam_edge@224: *others
  tok_dinov2@224: *others
  tok_imagebind@224: *others
  tok_dinov2_global: *others
  tok_imagebind_global: *others
