// What the API sends and takes. docs/api.md says what the fields mean.

type Tone = 'good' | 'warn' | 'bad' | 'accent' | '';
type Action = 'replay' | 'discard';
type EventStatus = 'PENDING' | 'DEAD' | 'PROCESSED' | 'DISCARDED';
type Count = { value: number; exact: boolean };
type Filter = Record<string, string | string[] | boolean>;
type Relay = { name: string; version: string; can_change: boolean; not_ready: string[] };
type Page = { events: EventSummary[]; next: string | null };
type Outcome = { matched: number; resends: number; changed: number; record: number | null };

interface Status {
  at: string;
  pending: Count;
  held: Count;
  delayed: Count;
  dead: Count;
  in_flight: number;
  oldest_pending_age_seconds: number;
  oldest_snapshot_age_seconds: number | null;
  unowned_lanes: number;
  relays: Replica[];
  destinations: Destination[];
  adoptions: { name: string; problem: string | null }[];
  failures: Failure[];
  more_failures: boolean;
}

interface Replica {
  live: boolean;
  seen_at: string;
  lanes: number;
  standby: string | null;
  report: { name: string; version: string; routes: string; in_flight: number };
}

interface Destination {
  name: string;
  kind: string | null;
  relays: number;
  relays_up: number;
  problems: string[];
  unavailable_topics: Record<string, string>;
}

interface Failure {
  destination: string | null;
  topic: string;
  owner: string | null;
  reason: string;
  dead: boolean;
  events: Count;
}

interface EventSummary {
  id: string;
  sequence: number;
  status: EventStatus;
  event_type: string;
  aggregate_type: string;
  aggregate_id: string;
  created_at: string;
  deliver_at: string | null;
  finished_at: string | null;
  attempts: number;
  last_error: string | null;
  delivered_to: string[];
}

interface EventDetail extends EventSummary {
  schema_version: number;
  too_large: string | null;
  deliveries: Delivery[];
  content?: { headers: string | null; payload: string | null; payload_hex: string | null } | null;
}

interface Delivery {
  destination: string | null;
  topic: string;
  owner: string | null;
  state: 'waiting' | 'retrying' | 'held' | 'dead';
  attempts: number;
  next_try_at: string | null;
  reason: string | null;
  held_by: string | null;
  holding: Count;
}

interface ActionRecord {
  action: string;
  actor: string;
  note: string | null;
  filter: Filter;
  started_at: string;
  finished_at: string | null;
  changed: number;
}
