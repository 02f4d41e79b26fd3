package main

import (
	"context"
	"crypto/rand"
	"os"
	"strings"
)

// openInbox gives every coordinator one receiver for its notifications, at a URL with a secret in it.
func (c *campaign) openInbox() error {
	secret := rand.Text()
	c.secrets[secret] = "the receiver's URL"
	for _, n := range c.Nodes {
		url, stop, err := c.inbox.Listen(n.Engine)
		if err != nil {
			return err
		}
		n.NotifyURL, c.cleanUps = url+secret, append(c.cleanUps, stop)
	}
	return nil
}

// learnSecrets reads the cluster's key, and the tokens that a running coordinator has written.
func (c *campaign) learnSecrets(ctx context.Context) error {
	key, err := os.ReadFile(c.KeyFile)
	if err != nil {
		return err
	}
	c.secrets[strings.TrimSpace(string(key))] = "the cluster's key"
	tokens, err := c.Nodes[0].Shell(ctx, `for file in "$TRIMTAB_STATE_DIR"/*.token; do cat "$file"; echo; done`)
	if err != nil {
		return err
	}
	for token := range strings.FieldsSeq(tokens) {
		c.secrets[token] = "a token"
	}
	return nil
}

func (c *campaign) checkSecrets(where, text string) {
	for secret, what := range c.secrets {
		if strings.Contains(text, secret) {
			c.checker.violate("secret shown", where, what)
		}
	}
}
