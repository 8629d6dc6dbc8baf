import { Injectable, type OnModuleDestroy } from '@nestjs/common';
import { Redis } from 'ioredis';
import { type Handler, InboxService, type Message } from './inbox.service.js';
import { CONSUMER, setting, TOPIC } from './settings.js';

// Every replica reads under this one name, so they share one pending list, and each works through it from the oldest
// entry. That keeps order while replicas overlap, and leaves nothing behind under a dead replica's name.
const READER = ['GROUP', CONSUMER, 'worker', 'COUNT', 100] as const;
const NATIVE = [
  'event-type',
  'aggregate-type',
  'aggregate-id',
  'schema-version',
  'sequence',
  'content-type',
  'created-at',
];

/** Feeds a Redis stream to the inbox, through a consumer group. */
@Injectable()
export class StreamWorker implements OnModuleDestroy {
  private readonly redis = new Redis(setting('REDIS_URL'), { commandTimeout: 30_000 });
  private stopping = false;
  private running?: Promise<void>;

  constructor(private readonly inbox: InboxService) {}

  /** Runs until the application shuts down. Rejects if a message can be neither handled nor stored. */
  run(handler: Handler): Promise<void> {
    return (this.running = this.consume(handler));
  }

  async onModuleDestroy(): Promise<void> {
    this.stopping = true;
    await this.running;
    this.redis.disconnect();
  }

  private async consume(handler: Handler): Promise<void> {
    // From 0, so that entries older than the group are not skipped.
    await this.redis.xgroup('CREATE', TOPIC, CONSUMER, '0', 'MKSTREAM').catch((error: Error) => {
      if (!error.message.startsWith('BUSYGROUP')) throw error;
    });
    while (!this.stopping) {
      const pending = (await this.redis.xreadgroupBuffer(...READER, 'STREAMS', TOPIC, '0'))?.[0]?.[1] ?? [];
      for (const [id, fields] of pending) {
        if (this.stopping) return;
        await this.inbox.process(decode(id, fields), handler);
        await this.redis.xack(TOPIC, CONSUMER, id);
      }
      await this.inbox.retryDue(handler);
      // This only moves new entries to the pending list, where the next round finds them.
      if (pending.length === 0) await this.redis.xreadgroupBuffer(...READER, 'BLOCK', 1000, 'STREAMS', TOPIC, '>');
    }
  }
}

function decode(id: Buffer, fields: Buffer[] | null): Message {
  // Trimmed away while it was pending. With no event ID it is stored as DEAD, so the loss is seen.
  if (!fields) return { headers: { 'trimmed-entry': id.toString() }, payload: null };
  const message: Message = { headers: {}, payload: null };
  for (let i = 0; i < fields.length; i += 2) {
    const [name, value] = [String(fields[i]), fields[i + 1] ?? null];
    if (name === 'payload') message.payload = value;
    else message.headers[name] = String(value);
  }
  return { ...message, headers: withNativeNames(message.headers) };
}

/**
 * The headers of any of the relay's formats, with the event type and the aggregate under their native names. The format
 * is recognised first, because an event's own header may have the name of another format's.
 */
function withNativeNames(headers: Message['headers']): Message['headers'] {
  const header = (name: string): string => headers[name] ?? '';
  const eventId = header('idempotency-key');
  if (header('ce_id') === eventId && 'ce_aggregatetype' in headers) {
    const aggregate = { 'aggregate-type': header('ce_aggregatetype'), 'aggregate-id': header('ce_subject') };
    return { ...headers, ...aggregate, 'event-type': header('ce_type') };
  }
  if ('id' in headers && !NATIVE.every((name) => name in headers)) {
    // Debezium's format names the aggregate in the key, unless that is the event ID.
    const aggregateId = header(header('key') === eventId ? 'aggregate-id' : 'key');
    return { ...headers, 'aggregate-type': '', 'aggregate-id': aggregateId };
  }
  return headers;
}
