_target_: ??? # any torch.nn.Module; add its arguments as +model.NAME=VALUE
