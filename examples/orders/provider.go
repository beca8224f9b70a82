package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
)

// provider is a fake payment service. Its ledger is a file of its own, a line for
// each charge, which the scheduler knows nothing of.
type provider struct {
	ledger string
	// charged is called once the money has moved, before the caller hears of it.
	charged func()
}

func (p *provider) charges() ([]string, error) {
	text, err := os.ReadFile(p.ledger)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return slices.Collect(strings.Lines(string(text))), err
}

func (p *provider) charge(reference string, cents int) (receipt string, err error) {
	earlier, err := p.charges()
	if err != nil {
		return "", err
	}
	receipt = fmt.Sprintf("receipt-%d", len(earlier)+1)
	line := fmt.Sprintf("%s %d cents, reference %s\n", receipt, cents, reference)
	if err := os.WriteFile(p.ledger, []byte(strings.Join(append(earlier, line), "")), 0o600); err != nil {
		return "", err
	}
	p.charged()
	return receipt, nil
}

func (p *provider) find(reference string) (receipt string, found bool, err error) {
	lines, err := p.charges()
	for _, line := range lines {
		if strings.Contains(line, reference) {
			return strings.Fields(line)[0], true, nil
		}
	}
	return "", false, err
}
