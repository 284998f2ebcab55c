_target_: ??? # any daliload.Recipe; add its arguments as +recipe.NAME=VALUE
