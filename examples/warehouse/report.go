package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/tiered-go/tiered"
)

// report is the result of the job's last task.
type report struct {
	Categories []category `json:"categories"`
	Countries  []country  `json:"countries"`
}

type category struct {
	Name    string `json:"name"`
	Orders  int64  `json:"orders"`
	Revenue int64  `json:"revenueCents"`
	Stock   int64  `json:"stock"`
}

func (c *category) fields() []any { return []any{&c.Name, &c.Orders, &c.Revenue, &c.Stock} }

type country struct {
	Name      string `json:"name"`
	Customers int64  `json:"customers"`
}

func (c *country) fields() []any { return []any{&c.Name, &c.Customers} }

func (w warehouse) report(ctx context.Context) error {
	r, err := w.readReport(ctx)
	if err != nil {
		return err
	}
	return tiered.SetResult(ctx, r)
}

func (w warehouse) readReport(ctx context.Context) (r report, err error) {
	r.Categories, err = query(ctx, w.files, []string{"orders", "stock"}, (*category).fields, `
		SELECT category, sum(orders), sum(revenue), (SELECT coalesce(sum(change), 0) FROM stock.daily s WHERE s.category = o.category)
		FROM orders.daily o GROUP BY category ORDER BY 3 DESC, 1`)
	if err != nil {
		return r, err
	}
	r.Countries, err = query(ctx, w.files, []string{"customers"}, (*country).fields, `
		SELECT country, sum(joined) FROM customers.daily GROUP BY country ORDER BY 2 DESC, 1`)
	return r, err
}

func (r report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%-10s %9s %13s %9s\n", "category", "orders", "revenue", "in stock")
	for _, c := range r.Categories {
		fmt.Fprintf(&b, "%-10s %9d %10d.%02d %9d\n", c.Name, c.Orders, c.Revenue/100, c.Revenue%100, c.Stock)
	}
	fmt.Fprintf(&b, "\n%-10s %9s\n", "country", "customers")
	for _, c := range r.Countries {
		fmt.Fprintf(&b, "%-10s %9d\n", c.Name, c.Customers)
	}
	return b.String()
}
