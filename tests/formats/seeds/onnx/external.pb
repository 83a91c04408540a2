j
locationdj
offset8j
length8p