// What the API answers, under the names of the schemas in openapi.json.

interface Failure {
  error: string;
}

interface Session {
  token: string;
  lifetime_s: number;
}

interface Status {
  cluster: string;
  epoch: number;
  health: "ok" | "warn" | "error";
  messages: HealthMessage[];
  monitors: Monitor[];
  osds: Osd[];
  pgs: PgCounts;
  pools: Pool[];
  raw_used_bytes: number;
  raw_total_bytes: number;
  recovery: Recovery;
  scrub: Scrub;
  lost: Casualty[];
  damaged: Casualty[];
  policy: Policy;
}

interface HealthMessage {
  severity: "ok" | "warn" | "error";
  code: string;
  summary: string;
  remedy: string;
}

interface Monitor {
  node: number;
  name: string;
  address: string;
  role: "leader" | "follower" | "learner";
  in_quorum: boolean;
}

interface Osd {
  id: number;
  node: number;
  node_name: string;
  host: string;
  rack: string;
  class: "hdd" | "ssd" | "nvme";
  device: string | null;
  media: Record<string, string>;
  weight: number;
  liveness: "up" | "unknown" | "down";
  in: boolean;
  standing: "in" | "out" | "timed_out" | "replaced";
  total_bytes: number;
  used_bytes: number;
  full: boolean;
  pgs: number;
  primary_pgs: number;
  target_pgs: number;
  traffic: Traffic | null;
  performance: OsdPerformance;
}

interface OsdPerformance {
  slow_requests: SlowCounts;
  log: DiskTime | null;
  data: DiskTime | null;
}

interface SlowCounts {
  ended: number;
  in_flight: number;
  stuck: number;
}

interface DiskTime {
  median_us: number;
  peers_us: number | null;
  slow: boolean;
}

interface SlowPage {
  requests: SlowRequest[];
  silent: number[];
}

interface SlowRequest {
  osd: number;
  kind: "read" | "write" | "list";
  pg: string;
  object: string;
  client: string;
  arrived_ms: number;
  duration_ms: number;
  outcome: "in_flight" | "done" | "refused" | "retry";
  stages: StageTime[];
}

interface StageTime {
  stage: "queued" | "group" | "lease" | "evaluating" | "reading" | "log" | "member";
  osd: number | null;
  duration_ms: number;
}

interface Traffic {
  span_ms: number;
  reads: Flow;
  writes: Flow;
}

interface Flow {
  requests: number;
  bytes: number;
  latency_us: number;
  histogram: number[];
}

interface PgCounts {
  total: number;
  active: number;
  unknown: number;
  peering: number;
  waiting: number;
  halted: number;
  clean: number;
  degraded: number;
  misplaced: number;
  recovering: number;
  unreadable: number;
  converting: number;
}

interface Pool {
  id: number;
  name: string;
  layout: string;
  stripe_unit_bytes: number | null;
  min_size: number;
  failure_domain: "osd" | "host" | "rack";
  class: "hdd" | "ssd" | "nvme" | null;
  under: string | null;
  prefers_flash: boolean;
  compression: "none" | "zstd";
  conversion: Conversion | null;
  pgs: PgCounts;
  objects: number;
  stored_bytes: number;
  compressed_bytes: number;
  uncompressed_bytes: number;
  raw_bytes: number;
  available_bytes: number;
  spare_shards: number | null;
}

interface Conversion {
  former_layout: string | null;
  former_min_size: number | null;
  remaining_pgs: number;
  remaining_bytes: number;
  progress_permille: number;
  obstacle: string | null;
}

interface Recovery {
  degraded_objects: number;
  degraded_bytes: number;
  misplaced_objects: number;
  misplaced_bytes: number;
  remaining_bytes: number;
  bytes_per_s: number;
  progress_permille: number | null;
  remaining_s: number | null;
  repaired_objects: number;
}

interface Scrub {
  requested: number;
  pending_pgs: number;
  stalled_pgs: number;
  partial_pgs: number;
  overdue_pgs: number;
}

interface Casualty {
  pool: string;
  pg: string;
  object: string;
  osd: number | null;
}

interface Policy {
  out_after_s: number;
  scrub_interval_s: number;
  noout: boolean;
  maintenance: string[];
}

interface Rates {
  now_ms: number;
  points: Point[];
}

interface Point {
  time_ms: number;
  reads: Rate;
  writes: Rate;
}

interface Rate {
  requests_per_s: number;
  bytes_per_s: number;
  latency_ms: number | null;
}

interface Verdicts {
  ok_to_stop: Verdict;
  safe_to_destroy: Verdict;
}

interface Verdict {
  ok: boolean;
  transient: boolean;
  reasons: string[];
}

interface CreatedPool {
  id: number;
  risk: string | null;
}

interface BucketPage {
  buckets: Bucket[];
  next: string | null;
}

interface Bucket {
  name: string;
  owner: string;
  created: string;
  versioning: "off" | "enabled" | "suspended";
  object_lock: boolean;
  encrypted: boolean;
  public: boolean;
  lifecycle_rules: number;
  quota: BucketQuota;
  usage: Usage;
}

interface BucketQuota {
  bytes: number | null;
  objects: number | null;
}

interface Usage {
  objects: number;
  bytes: number;
  noncurrent_objects: number;
  noncurrent_bytes: number;
  upload_bytes: number;
  total_objects: number;
  total_bytes: number;
}

interface ObjectPage {
  folders: string[];
  objects: StoredObject[];
  next: string | null;
}

interface StoredObject {
  key: string;
  size_bytes: number;
  modified: string;
}

interface Ticket {
  path: string;
}

interface ImagePage {
  images: BlockImage[];
  next: string | null;
}

interface BlockImage {
  name: string;
  size_bytes: number;
  created: string;
  parent: string | null;
  locked: boolean;
  snapshots: Snapshot[];
}

interface Snapshot {
  name: string;
  size_bytes: number;
  created: string;
}

interface FileSystemList {
  file_systems: FileSystemPlace[];
}

interface FileSystemPlace {
  name: string;
  pool: string | null;
  server: string | null;
  removing: boolean;
}

interface FileSystemStatus {
  bytes: number;
  inodes: number;
  snapshots: number;
  clients: FileClient[];
}

interface FileClient {
  name: string;
  leases: number;
  silent_ms: number;
}

interface UserList {
  users: User[];
}

interface User {
  id: string;
  display_name: string;
  email: string;
  suspended: boolean;
  quota: UserQuota;
  access_keys: string[];
}

interface UserQuota {
  bytes: number | null;
  objects: number | null;
  buckets: number | null;
}

interface Key {
  access_key: string;
  secret_key: string;
}
