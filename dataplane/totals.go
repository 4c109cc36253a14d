package dataplane

// Totals is Read without what grows with the forwards, the hosts or the flows.
func (m *Meter) Totals() (*Counters, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	named, err := m.table.Counters()
	return &Counters{Flows: conntrackNumber("count"), MaxFlows: conntrackNumber("max"), named: named}, err
}
