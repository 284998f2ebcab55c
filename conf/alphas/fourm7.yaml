# Two components: from rgb to everything else, and from all to all.
rgb@224: {input_alphas: [1000.0, 0.5], target_alphas: 0.0}
caption: &others {input_alphas: [0.0, 0.5], target_alphas: 0.5}
det: *others
tok_rgb@224: *others
tok_depth@224: *others
tok_normal@224: *others
tok_semseg@224: *others
tok_clip@224: *others
