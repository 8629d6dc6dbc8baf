import { Injectable } from '@nestjs/common';
import type { Message } from './inbox.service.js';
import type { Transaction } from './prisma.service.js';

/** The business logic, which knows nothing of brokers or repeats. */
@Injectable()
export class InvoicesService {
  async handle(tx: Transaction, { headers, payload }: Message): Promise<void> {
    const orderId = headers['aggregate-id'] ?? '';
    switch (headers['event-type'] ?? '') {
      case 'order.placed': {
        const { total } = JSON.parse(Buffer.from(payload ?? []).toString()) as { total: number };
        await tx.invoice.create({ data: { orderId, total } });
        break;
      }
      case 'order.cancelled':
        await tx.invoice.updateMany({ where: { orderId }, data: { cancelled: true } });
        break;
      case '':
        throw new TypeError('the message has no event type');
    }
  }
}
