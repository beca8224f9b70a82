module github.com/tiered-go/tiered

go 1.26.0
