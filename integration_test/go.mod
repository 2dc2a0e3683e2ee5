module github.com/joblock/joblock/integration_test

go 1.26.0

replace github.com/joblock/joblock => ../
