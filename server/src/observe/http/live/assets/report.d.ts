// What the page reads of /status.json and /disk.json. It is for the type checker, and is not served.

export interface Report {
  version: string;
  connections: number;
  is_ready: boolean;
  state: string;
  problems: string[];
  cluster: Cluster | null;
  group_lags: { group: string; topic: string; records: number | null }[] | null;
  group_lags_omitted: number;
  now: Point | null;
  shards: { busy: number; longest_stall_seconds: number; bytes_per_second: Traffic }[];
  cold_readers: ColdReader[];
  history: Point[];
}

export interface Point {
  at_ms: number;
  bytes_per_second: Traffic;
  produce: Latency;
  consumer_fetch: Latency;
  follower_fetch: Latency;
  heaviest_cold_reader: Client | null;
}

export interface Traffic {
  appended: number;
  memory: number;
  page_cache: number;
  disk: number;
  remote: number;
}

export interface Latency {
  p99_seconds: number | null;
}

export interface Client {
  user: string;
  client_id: string;
}

export interface ColdReader {
  client: Client | null;
  bytes_per_second: number;
  total_bytes: number;
  throttled: number;
}

export interface Cluster {
  id: string;
  node_id: number;
  controller: number | null;
  brokers: Broker[];
  partitions: number;
  offline: number;
  under_min_isr: number;
  under_replicated: number;
}

export interface Broker {
  id: number;
  state: string;
  rack: string | null;
  endpoints: string[];
  replicas: number;
  leaders: number;
}

export interface Volume {
  dirs: string[];
  size_bytes: number;
  usable_bytes: number;
  full_in_seconds: number | null;
  full_at_peak_in_seconds: number | null;
  next_release_in_seconds: number | null;
  next_release_bytes: number | null;
  fills_first: boolean;
  summary: string;
}
