// Orders shows an order flow that survives kill -9 without charging twice. It
// starts a service that kills itself just after the card is charged, starts it
// again, and prints the payment provider's ledger.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/tiered-go/tiered"
	"github.com/tiered-go/tiered/sqlite"
)

// The service is this program again, with its folder in the environment.
const (
	dirVariable   = "ORDERS_DIR"
	crashVariable = "ORDERS_CRASH"
)

func main() {
	var err error
	if dir := os.Getenv(dirVariable); dir != "" {
		err = serve(context.Background(), dir, os.Getenv(crashVariable) == "true")
	} else {
		err = show(os.Stdout)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func show(out io.Writer) error {
	dir, err := os.MkdirTemp("", "orders")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	self, err := os.Executable()
	if err != nil {
		return err
	}
	service := func(crash bool) error {
		cmd := exec.Command(self)
		cmd.Env = append(os.Environ(), dirVariable+"="+dir, fmt.Sprint(crashVariable, "=", crash))
		cmd.Stdout, cmd.Stderr = out, os.Stderr
		return cmd.Run()
	}

	fmt.Fprintln(out, "The service starts, and takes an order.")
	if err = service(true); err == nil {
		return errors.New("the service was meant to die")
	}
	fmt.Fprintf(out, "The service died (%v). It starts again, and the customer sends the order again.\n", err)
	if err := service(false); err != nil {
		return err
	}
	charges, err := (&provider{ledger: filepath.Join(dir, "ledger")}).charges()
	fmt.Fprintf(out, "\nCharges in the provider's ledger: %d\n", len(charges))
	for _, line := range charges {
		fmt.Fprint(out, "  ", line)
	}
	return err
}

func serve(ctx context.Context, dir string, crash bool) error {
	store, err := sqlite.Open(ctx, filepath.Join(dir, "orders.db"))
	if err != nil {
		return err
	}
	defer store.Close()
	s, err := tiered.New(tiered.Config{Store: store, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	payments := &provider{ledger: filepath.Join(dir, "ledger"), charged: func() {
		if crash {
			die()
		}
	}}
	if err := s.Register((&shop{payments, os.Stdout}).job()); err != nil {
		return err
	}
	if err := s.Start(ctx); err != nil {
		return err
	}
	o := order{ID: "order-1042", Cents: 4999}
	id, err := s.Submit(ctx, "order", tiered.WithParams(o), tiered.WithUniqueKey(o.ID))
	if err != nil {
		return err
	}
	if err := s.Wait(ctx, id); err != nil {
		return err
	}
	status, err := s.Status(ctx, id)
	if err != nil {
		return err
	}
	fmt.Print("\n", status.Timeline())
	return s.Shutdown(ctx)
}

// die is kill -9: nothing is flushed, and no deferred call runs.
func die() {
	self, err := os.FindProcess(os.Getpid())
	if err == nil {
		err = self.Kill()
	}
	if err != nil {
		log.Fatal(err)
	}
	select {}
}
