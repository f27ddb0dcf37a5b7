greeting: hello
service: false
